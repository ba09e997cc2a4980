package shelf

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

// Record is how the control planes tell each other, and doctor, what the schedule has done.
const Record kube.Record[History] = "slipway-backups"

// Finding names what is wrong with the scheduled backups.
const Finding = "Backups"

// History is the record's content.
type History struct {
	// Settings is a hash of those under which Last was taken.
	Settings string `json:"settings,omitempty"`
	Last     *Good  `json:"last,omitempty"`
	// Next is when the next backup is due, and Overdue when it has been missed.
	Next    time.Time `json:"next,omitzero"`
	Overdue time.Time `json:"overdue,omitzero"`
	// Failures has each node's last one, until it is mended.
	Failures map[string]Failure `json:"failures,omitempty"`
}

// Good is a backup that came from a quorum, was read back, and passed any rehearsal.
type Good struct {
	Time  time.Time `json:"time"`
	Node  string    `json:"node"`
	Place string    `json:"place"`
	Bytes int64     `json:"bytes"`
}

// Failure is a try that left no good backup.
type Failure struct {
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
}

// Findings are for a cluster that has a schedule.
func (h History) Findings(now time.Time) (found finding.List) {
	const look = "see `journalctl -u slipway-backup` on the control planes"
	for _, name := range slices.Sorted(maps.Keys(h.Failures)) {
		failure := h.Failures[name]
		found = append(found, finding.Warnf(Finding, "the scheduled backup failed on %s at %s", name, failure.Time.Format(time.RFC3339)).Quoting(failure.Cause).
			Next("mend the cause; `systemctl start slipway-backup` there tries again, and no earlier backup was deleted"))
	}
	switch {
	case h.Last == nil:
		found = append(found, finding.Warnf(Finding, "the cluster has a schedule for backups, and no backup yet").Next("the first one starts within a minute; otherwise %s", look))
	case now.After(h.Overdue):
		found = append(found, finding.Warnf(Finding, "a backup is overdue: the last good one is %s old", duration.HumanDuration(now.Sub(h.Last.Time))).Next(look))
	}
	return found
}
