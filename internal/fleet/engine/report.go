package engine

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
	"slipway/internal/remote"
	"slipway/internal/shell"
	"slipway/internal/ui"
)

// Everywhere works on many hosts at once. It goes on past failures, to show them all, and gives a finding that hosts share once.
func (s *Session) Everywhere(hosts survey.Hosts, do func(*survey.Host, agent.Listener) error) error {
	return s.everywhere(hosts, func(i int, listen agent.Listener) error { return do(hosts[i], listen) })
}

func (s *Session) everywhere(hosts survey.Hosts, do func(int, agent.Listener) error) error {
	found := make([]finding.List, len(hosts))
	Each(hosts, askedAtOnce, func(i int, h *survey.Host) {
		err := do(i, func(event ui.Event) {
			if event.Finding != nil {
				found[i] = append(found[i], *event.Finding)
			} else {
				s.Progress(h)(event)
			}
		})
		if err != nil {
			found[i] = append(found[i], finding.From(err)...)
		}
	})
	var failures finding.List
	for _, shared := range Gather(hosts, found) {
		if shared.Severity == finding.Warning {
			s.Warn(shared.Finding, shared.Hosts...)
		} else {
			failures = append(failures, survey.About(shared.Finding, shared.Hosts...))
		}
	}
	return failures.Err()
}

// SharedFinding is one that several hosts may have given.
type SharedFinding struct {
	finding.Finding
	Hosts survey.Hosts
}

// counts are the numbers in which hosts differ when they have the same trouble: how many, how often and how long.
var counts = regexp.MustCompile(`\b\d+ (times|of( \d+)?|\w+\(s\))|\b(\d+[hm])*[\d.]*\ds\b`)

// Gather takes each host's findings, and puts together those that are the same but for their counts.
func Gather(hosts survey.Hosts, found []finding.List) []SharedFinding {
	var distinct []SharedFinding
	index, differ := map[string]int{}, map[int]bool{}
	for i, list := range found {
		for _, f := range list {
			key := counts.ReplaceAllString(ui.Format(f), "#")
			if _, seen := index[key]; !seen {
				index[key] = len(distinct)
				distinct = append(distinct, SharedFinding{Finding: f})
			}
			shared := &distinct[index[key]]
			if ui.Format(f) != ui.Format(shared.Finding) {
				differ[index[key]] = true
			}
			if last := len(shared.Hosts) - 1; last < 0 || shared.Hosts[last] != hosts[i] {
				shared.Hosts = append(shared.Hosts, hosts[i])
			}
		}
	}
	for i := range differ {
		distinct[i].Finding = distinct[i].Quoting("the counts are those of " + distinct[i].Hosts[0].Label())
	}
	return distinct
}

// Progress passes a host's events on.
func (s *Session) Progress(h *survey.Host) agent.Listener {
	return func(event ui.Event) {
		if event.Finding != nil {
			s.Warn(*event.Finding, h)
			return
		}
		event.Host = h.Label()
		s.Report(event)
	}
}

// Collect keeps a preview's changes for the plan, and passes on only its warnings.
func Collect(changes *[]Change, listen agent.Listener) agent.Listener {
	return func(event ui.Event) {
		switch {
		case event.Type == "change":
			*changes = append(*changes, Change{Text: event.Message, Diff: event.Diff})
		case event.Finding != nil:
			listen(event)
		}
	}
}

// Judge reports the warnings among findings, and returns the errors.
func (s *Session) Judge(findings finding.List) error {
	for _, warning := range findings.With(finding.Warning) {
		s.Warn(warning)
	}
	return findings.Err()
}

// Warn names the hosts that have not given this warning before. With no hosts it is about the fleet.
func (s *Session) Warn(f finding.Finding, hosts ...*survey.Host) {
	if fresh, isNews := s.said.note(f, hosts); isNews {
		f = s.ForOperator(survey.About(f, fresh...))
		s.Report(ui.Event{Type: "finding", Finding: &f})
	}
}

// warnings remembers which hosts have given which: preflight finds each once before the plan, and again on the way.
type warnings struct {
	mu   sync.Mutex
	seen map[string]map[*inventory.Line]bool
}

func (w *warnings) note(f finding.Finding, hosts survey.Hosts) (fresh survey.Hosts, isNews bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen == nil {
		w.seen = map[string]map[*inventory.Line]bool{}
	}
	if w.seen[f.Summary] == nil {
		w.seen[f.Summary] = map[*inventory.Line]bool{}
		isNews = true
	}
	earlier := w.seen[f.Summary]
	fresh = hosts.Except(func(h *survey.Host) bool { return earlier[h.Line] })
	for _, h := range fresh {
		earlier[h.Line] = true
	}
	return fresh, isNews || len(fresh) > 0
}

// fleetCommand matches a command that also takes -f, and any word after it that sends the reader to a host.
var fleetCommand = regexp.MustCompile(
	"`(slipway (?:doctor|verify|start|destroy|apply|etcd (?:defrag|recover|members)|certs renew all --restart|rotate [a-z -]+))`( (?:here|there|on)\\b)?")

// ForOperator makes advice work where it is read, on a machine that is no node.
func (s *Session) ForOperator(f finding.Finding) finding.Finding {
	if s.Fleet == nil || s.Fleet.Local {
		return f
	}
	f.Remedy = fleetCommand.ReplaceAllStringFunc(f.Remedy, func(text string) string {
		parts := fleetCommand.FindStringSubmatch(text)
		if parts[2] != "" || slices.Contains(strings.Fields(parts[1]), "-f") {
			return text
		}
		return "`" + parts[1] + " " + shell.Quote("-f", s.Fleet.File.Name) + "`"
	})
	if file := s.Fleet.File; len(file.Arguments) > 0 && !strings.Contains(f.Remedy, FileFlags(file)) {
		f.Remedy = strings.NewReplacer(shell.Quote("-f", file.Name), FileFlags(file), "-f "+file.Name, FileFlags(file)).Replace(f.Remedy)
	}
	return f
}

// FileFlags names a config on a command line. One that was merged needs all its files.
func FileFlags(file *config.File) string {
	if len(file.Arguments) == 0 {
		return shell.Quote("-f", file.Name)
	}
	var words []string
	for _, path := range file.Arguments {
		words = append(words, "-f", path)
	}
	return shell.Quote(words...)
}

func (s *Session) forOperator(err error) error {
	if err == nil {
		return nil
	}
	found := slices.Clone(finding.From(err))
	for i := range found {
		found[i] = s.ForOperator(found[i])
	}
	return found
}

// manyHosts is the most that get a finding each for the same kind of failure.
const manyHosts = 3

// Unreachable has the reasons of the hosts that have not answered.
func Unreachable(hosts survey.Hosts) finding.List {
	byName := map[string]survey.Hosts{}
	for _, h := range hosts.Except((*survey.Host).Reachable) {
		name := finding.From(h.Unreachable)[0].Name
		byName[name] = append(byName[name], h)
	}
	var found finding.List
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		failed := byName[name]
		var own finding.List
		for _, h := range failed {
			for _, f := range finding.From(h.Unreachable) {
				if f.Name == remote.Unreachable {
					f.Remedy += survey.IfMoved + survey.IfGone
				}
				own = append(own, f.At(h.Place))
			}
		}
		if len(failed) > manyHosts {
			first := own[0]
			all := finding.Errorf(name, "%d hosts cannot be logged in to: %s", len(failed), failed.Labels())
			own = finding.List{all.Quoting("the first of them: "+first.Summary).Quoting(first.Evidence...).At(first.SetBy).Next("%s", first.Remedy)}
		}
		found = append(found, own...)
	}
	return found
}
