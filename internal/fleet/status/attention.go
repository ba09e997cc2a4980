package status

import (
	"fmt"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
)

// expiryNotice is as in the shipped alert rules.
const expiryNotice = 21 * 24 * time.Hour

// Attention has a line for each thing that needs a person. A trial, a reboot that is owed and a cordon by hand are somebody's choice.
func (s Status) Attention() (lines []string) {
	for _, h := range s.Hosts {
		add := func(format string, args ...any) { lines = append(lines, h.Host+": "+fmt.Sprintf(format, args...)) }
		switch {
		case h.Role == config.EtcdRole: // a member that is down is among the findings
			if h.Member == nil && h.Reachable {
				add("it has no etcd member that can be seen")
			}
		case h.Ready != nil && !*h.Ready:
			add("its Node is not Ready")
		case h.Ready == nil && h.Reachable:
			add("it has no Node that can be seen")
		}
		if h.leftCordoned {
			add("a run has left it cordoned")
		}
		if len(h.Unfinished) > 0 {
			add("it has an unfinished %s", h.Unfinished[0])
		}
		if e := h.Expiry; e != nil && e.Time.Sub(s.Time) < min(expiryNotice, e.Time.Sub(e.Start)/12) {
			add("its certificate %s ends at %s", e.Certificate, e.Time.UTC().Format(time.RFC3339))
		}
		for _, name := range h.FailedServices {
			add("%s has failed", name)
		}
	}
	for _, f := range s.Findings {
		if f.Name != string(condition.Trial) {
			lines = append(lines, f.Summary)
		}
	}
	return lines
}
