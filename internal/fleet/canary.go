package fleet

import (
	"fmt"
	"maps"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/op/apply"
	"slipway/internal/plan"
)

const choiceFinding = "FleetChoice"

func (h *host) chosen() bool { return !h.passedOver }

func unknownChoice(flag, value string, known []string) finding.Finding {
	remedy := "name one that the file lists"
	if near := finding.Closest(value, known); near != "" {
		remedy = fmt.Sprintf("did you mean %q?", near)
	}
	return finding.Errorf(choiceFinding, "--%s names %q, which is not in the fleet", flag, value).Next("%s", remedy)
}

func (r *run) checkPools() (found finding.List) {
	for _, pool := range r.Pools {
		if _, defined := r.fleet.Pools[pool]; !defined {
			found = append(found, unknownChoice("pool", pool, slices.Sorted(maps.Keys(r.fleet.Pools))))
		}
	}
	return found
}

// choose marks the hosts that the run leaves out. It follows the survey, since a host may be chosen by its Node's name.
func (r *run) choose() (found finding.List) {
	var known []string
	for _, h := range r.hosts {
		names := filter([]string{h.Address, h.Name, h.facts.Name}, func(name string) bool { return name != "" })
		known = append(known, names...)
		h.passedOver = len(r.Hosts)+len(r.Pools) > 0 && !slices.Contains(r.Pools, h.Pool) &&
			!slices.ContainsFunc(names, func(name string) bool { return slices.Contains(r.Hosts, name) })
	}
	for _, name := range r.Hosts {
		if !slices.Contains(known, name) {
			found = append(found, unknownChoice("hosts", name, known))
		}
	}
	return found
}

// narrow keeps the steps of the chosen hosts, and what other hosts must do for their sake.
// A chosen host's step that must follow one which is left out waits for a later run.
func (s *state) narrow(whole Plan) (Plan, finding.List) {
	if !slices.ContainsFunc(s.hosts, func(h *host) bool { return h.passedOver }) {
		return whole, nil
	}
	var held finding.List
	own := func(step Step) bool {
		if step.host == nil || step.host.passedOver {
			return false
		}
		first := awaitedBy(step, whole)
		if first != nil {
			held = append(held, about(finding.Warnf(choiceFinding, "this has to wait for %s, which is left out: %s", first.host.label(), step.Summary).
				Next("add %s to --hosts", first.host.label()), step.host))
		}
		return first == nil
	}
	kept := filter(whole.Steps(), own)
	if len(kept) == 0 && len(held) > 0 {
		held[0].Severity = finding.Error
		return Plan{}, held[:1]
	}
	has := func(match func(Step) bool) bool { return slices.ContainsFunc(kept, match) }
	narrowed := Plan{cleanUp: whole.cleanUp, left: len(whole.Steps())}
	for _, stage := range whole.stages {
		if stage.steps = filter(stage.steps, func(step Step) bool {
			switch {
			case step.Action == "balancer": // every node must know the servers
				return has(func(other Step) bool { return other.host.ControlPlane() || other.Action == "balancer" })
			case step.Action == "etcd" && has(Step.upgradesControlPlane): // every member goes before any takes the next minor
				return true
			case step.Action == "images" && has(Step.upgradesControlPlane): // every node gets the new kube-proxy
				return true
			}
			return has(func(other Step) bool { return other.host == step.host && other.Summary == step.Summary })
		}); len(stage.steps) > 0 {
			narrowed.stages, narrowed.left = append(narrowed.stages, stage), narrowed.left-len(stage.steps)
		}
	}
	narrowed.Partial = whole.Partial && narrowed.left == 0
	return narrowed, held
}

func (step Step) upgradesControlPlane() bool {
	return step.Action == "upgrade" && step.host.ControlPlane()
}

// awaitedBy finds a step that is left out, and without which this one would be wrong.
func awaitedBy(step Step, whole Plan) *Step {
	steps := whole.Steps()
	stores := func(other Step) bool {
		return other.Action == "configure" && other.host.preview != nil &&
			slices.ContainsFunc(other.host.preview.Differences, func(d apply.Difference) bool { return plan.Under(d.Step, "upload-config") })
	}
	stored := slices.ContainsFunc(steps, func(other Step) bool { return stores(other) && other.host.chosen() })
	for _, other := range steps {
		if other.host == nil || other.host.chosen() {
			continue
		}
		newKubelet := step.Action == "kubelet" || step.Action == "upgrade" && !step.host.ControlPlane()
		joins := !step.host.facts.Joined && !step.host.absent()
		switch {
		case other.Action == "init",
			other.upgradesControlPlane() && (newKubelet || joins || other.first && step.Action == "upgrade"), // no kubelet may be newer than a server
			stores(other) && !stored && (joins || step.Action == "configure" && !step.host.ControlPlane()),   // these take the cluster's config
			other.Action == "forget" && other.host.ControlPlane() && step.etcd == addsMember:
			return &other
		}
	}
	return nil
}
