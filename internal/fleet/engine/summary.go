package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/release"
)

// Summary is what a reviewer must know of a plan before its steps. The engine derives it from the tasks' effects.
type Summary struct {
	// Hosts and Drained have the labels of hosts.
	Hosts   []string `json:"hosts,omitempty"`
	Drained []string `json:"drained,omitempty"`
	// Restarts has the running hosts for each thing that restarts.
	Restarts map[string][]string `json:"restarts,omitempty"`
	Deletes  []string            `json:"deletes,omitempty"`
	// APIOutage reports that the only API server stops for a while.
	APIOutage bool `json:"apiOutage,omitempty"`
	// APIDown reports a cluster of which no API server answers before the plan.
	APIDown      bool     `json:"apiDown,omitempty"`
	Irreversible []string `json:"irreversible,omitempty"`
	// Cluster is "stopped", "started" or "destroyed" for a plan that does so to all of it.
	Cluster string `json:"cluster,omitempty"`
}

func addOnce(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func summarize(plan Plan, s *survey.Snapshot) Summary {
	summary := Summary{Restarts: map[string][]string{}, Cluster: fateOf(plan)}
	summary.APIDown = s.Cluster != nil && s.Cluster.Lead == nil
	for _, step := range plan.Steps() {
		for _, change := range step.Changes {
			if change.Deletes != "" {
				summary.Deletes = append(summary.Deletes, change.Deletes)
			}
		}
		summary.Deletes = append(summary.Deletes, step.Deletes...)
		if step.Irreversible != "" {
			summary.Irreversible = addOnce(summary.Irreversible, step.Irreversible)
		}
		if step.On != nil {
			summary.addHost(step, s)
		}
	}
	if s.Answers() && release.MinorsBetween(s.Version(), plan.Version) > 0 {
		summary.Irreversible = append(summary.Irreversible, "the upgrade to "+plan.Version+", but by a restore")
	}
	return summary
}

func (summary *Summary) addHost(step Step, s *survey.Snapshot) {
	h, label := step.On, step.Host
	summary.Hosts = addOnce(summary.Hosts, label)
	if step.drains {
		summary.Drained = addOnce(summary.Drained, label)
	}
	if step.LosesEdits {
		summary.Irreversible = addOnce(summary.Irreversible, "the loss of the hand edits on "+label)
	}
	if step.Has(endsCluster) {
		summary.Irreversible = addOnce(summary.Irreversible, "the loss of the cluster's keys and data, on every host")
	}
	if step.Has(func(e agent.Effects) bool { return e.DeletesData }) && len(s.EtcdHosts) > 0 && !step.Has(endsNode) {
		if h.Facts.Joined { // a new cluster has nothing to lose
			summary.Irreversible = addOnce(summary.Irreversible, "the loss of the copy of etcd's data on "+label)
		}
	} else if step.Has(func(e agent.Effects) bool { return e.DeletesData }) {
		summary.Irreversible = addOnce(summary.Irreversible, "the loss of the keys and any etcd data on "+label)
	}
	if !h.Facts.Joined && !h.Facts.EtcdHost || step.Has(endsNode) {
		return
	}
	for _, part := range restartsOf(step) {
		summary.Restarts[part] = addOnce(summary.Restarts[part], label)
	}
	stopsAPI := h.ControlPlane() && step.Has(func(e agent.Effects) bool { return e.StopsAPIServer })
	summary.APIOutage = summary.APIOutage || stopsAPI && len(s.Serving()) == 1
}

// restartsOf prefers what the host has previewed to what its tasks may do.
func restartsOf(step Step) (parts []string) {
	if step.Restarts != nil {
		return step.Restarts
	}
	if step.Has(func(e agent.Effects) bool { return e.Reboots }) {
		return []string{"the whole host"}
	}
	if step.Has(restartsKubelet) || step.Has(replacesPods) {
		parts = append(parts, "kubelet")
	}
	if step.On.ControlPlane() && step.Has(func(e agent.Effects) bool { return e.StopsAPIServer || e.StopsMember }) {
		parts = append(parts, "the control plane")
	}
	if step.On.Etcd() && step.Has(func(e agent.Effects) bool { return e.StopsMember }) {
		parts = append(parts, "etcd")
	}
	return parts
}

// Line is one subject of a summary, in words.
type Line struct{ Subject, Text string }

// Lines leaves out what the plan does not do, but always speaks of the API.
func (s Summary) Lines() (lines []Line) {
	add := func(subject, text string) {
		if text != "" {
			lines = append(lines, Line{subject, text})
		}
	}
	var restarts []string
	for _, part := range slices.Sorted(maps.Keys(s.Restarts)) {
		restarts = append(restarts, part+" on "+someOf(s.Restarts[part], ", "))
	}
	add("Hosts", someOf(s.Hosts, ", "))
	add("Restarts", strings.Join(restarts, "; "))
	add("Drains", someOf(s.Drained, ", "))
	add("Deletes", someOf(s.Deletes, "; "))
	switch {
	case s.Cluster != "":
		add("API", s.Cluster+", and so is every pod")
	case s.APIDown:
		add("API", "down already")
	case s.APIOutage:
		add("API", "away while the only control plane restarts")
	default:
		add("API", "no outage")
	}
	add("For good", someOf(s.Irreversible, "; "))
	return lines
}

func someOf(items []string, separator string) string {
	const most = 10
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], separator), len(items)-most)
}

// Outline is steps on one line. Those that differ only in their host stand once.
func Outline(steps []Step) string {
	var order []string
	hosts := map[string][]string{}
	for _, step := range steps {
		order = addOnce(order, step.General())
		if step.Host != "" {
			hosts[step.General()] = addOnce(hosts[step.General()], step.Host)
		}
	}
	const named = 3
	for i, text := range order {
		switch on := hosts[text]; {
		case len(on) > named:
			order[i] += fmt.Sprintf(" (%d hosts)", len(on))
		case len(on) > 0:
			order[i] += " (" + strings.Join(on, ", ") + ")"
		}
	}
	return strings.Join(order, "; ")
}
