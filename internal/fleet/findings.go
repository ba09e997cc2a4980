package fleet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"slipway/internal/finding"
	"slipway/internal/shell"
	"slipway/internal/ui"
)

// everywhere goes on past failures, to show them all. A finding that several hosts share is given once.
func (r *run) everywhere(hosts []*host, do func(*host, listener) error) error {
	found := make([]finding.List, len(hosts))
	each(hosts, atOnce, func(h *host) {
		own := &found[slices.Index(hosts, h)]
		if err := do(h, func(event ui.Event) {
			if event.Finding != nil {
				*own = append(*own, *event.Finding)
			} else {
				r.progress(h)(event)
			}
		}); err != nil {
			*own = append(*own, finding.From(err)...)
		}
	})
	var failures finding.List
	for _, shared := range gather(hosts, found) {
		if shared.Severity == finding.Warning {
			r.warn(shared.Finding, shared.hosts...)
		} else {
			failures = append(failures, about(shared.Finding, shared.hosts...))
		}
	}
	return failures.Err()
}

type sharedFinding struct {
	finding.Finding
	hosts []*host
}

// gather takes each host's findings, and puts together those that are the same.
func gather(hosts []*host, found []finding.List) (distinct []sharedFinding) {
	index := map[string]int{}
	for i, list := range found {
		for _, f := range list {
			key := ui.Format(f)
			if _, seen := index[key]; !seen {
				index[key], distinct = len(distinct), append(distinct, sharedFinding{Finding: f})
			}
			shared := &distinct[index[key]]
			if last := len(shared.hosts) - 1; last < 0 || shared.hosts[last] != hosts[i] {
				shared.hosts = append(shared.hosts, hosts[i])
			}
		}
	}
	return distinct
}

const ifGone = "; if it is gone for good, mark it `state: absent`"

// about says on which hosts something was found.
func about(f finding.Finding, hosts ...*host) finding.Finding {
	if f.Name == "EtcdMemberDown" || f.Name == "ControlPlaneNodesReady" { // the host's own advice is for a cluster without a file
		f.Remedy = "start it again" + ifGone
	}
	if len(hosts) > 0 {
		f.Summary = labels(hosts) + ": " + f.Summary
	}
	return f
}

var etcdAdvice = regexp.MustCompile("etcd (defrag|recover)`")

// adviceForOperator makes a host's advice on etcd work where it is read, on a machine that is no node.
func (s *state) adviceForOperator(found finding.List) {
	for i := range found {
		found[i].Remedy = etcdAdvice.ReplaceAllStringFunc(found[i].Remedy, func(command string) string {
			return strings.TrimSuffix(command, "`") + " " + shell.Quote("-f", s.file.Name) + "`"
		})
	}
}

func labels(hosts []*host) string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.label()
	}
	const shown = 10
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// warnings remembers which hosts have given which.
type warnings struct {
	mu   sync.Mutex
	seen map[string][]*host
}

func (w *warnings) note(f finding.Finding, hosts []*host) (fresh []*host, news bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen == nil {
		w.seen = map[string][]*host{}
	}
	earlier, seen := w.seen[f.Summary]
	fresh = filter(hosts, func(h *host) bool { return !slices.Contains(earlier, h) })
	w.seen[f.Summary] = append(earlier, fresh...)
	return fresh, !seen || len(fresh) > 0
}

// judge reports the warnings among findings, and returns the errors.
func (r *run) judge(findings finding.List) error {
	for _, warning := range findings.With(finding.Warning) {
		r.warn(warning)
	}
	return findings.Err()
}

// warn names the hosts that have not given this warning before. With no hosts it is about the fleet.
func (r *run) warn(f finding.Finding, hosts ...*host) {
	if fresh, news := r.said.note(f, hosts); news {
		f = about(f, fresh...)
		r.Report(ui.Event{Type: "finding", Finding: &f})
	}
}
