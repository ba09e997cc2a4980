package apply

import (
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/images"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
)

// narrow keeps the steps of the chosen hosts, and what other hosts must do for their sake.
// A chosen host's step that must follow one which is left out waits for a later run.
func (p *planner) narrow(whole engine.Plan) (engine.Plan, finding.List) {
	if !p.All().Any(func(h *survey.Host) bool { return h.LeftOut }) {
		return whole, nil
	}
	all := whole.Steps()
	var chosen []engine.Step
	var held finding.List
	for _, step := range all {
		if step.On == nil || step.On.LeftOut {
			continue
		}
		first := awaitedBy(step, all)
		if first == nil {
			chosen = append(chosen, step)
			continue
		}
		waits := finding.Warnf(engine.ChoiceFinding, "this has to wait for %s, which is left out: %s", first.Host, step.Summary).
			Next("add %s to --hosts", first.Host)
		held = append(held, survey.About(waits, step.On))
	}
	if len(chosen) == 0 && len(held) > 0 {
		held[0].Severity = finding.Error
		return engine.Plan{}, held[:1]
	}

	narrowed := engine.Plan{CleanUp: whole.CleanUp}
	for _, stage := range whole.Stages {
		stage.Steps = slices.DeleteFunc(slices.Clone(stage.Steps), func(step engine.Step) bool { return !isNeeded(step, chosen, all) })
		if len(stage.Steps) > 0 {
			narrowed.Stages = append(narrowed.Stages, stage)
		}
	}
	narrowed.Left = len(all) - len(narrowed.Steps())
	narrowed.Partial = whole.Partial && narrowed.Left == 0
	return narrowed, held
}

func isNeeded(step engine.Step, chosen, all []engine.Step) bool {
	upgrades := slices.ContainsFunc(chosen, upgradesControlPlane)
	switch {
	case step.Action == steps.ActionBalancer: // every node must know the servers
		return slices.ContainsFunc(chosen, func(other engine.Step) bool { return other.On.ControlPlane() || other.Action == steps.ActionBalancer })
	case step.Action == steps.ActionOpen && step.On.Facts.Joined: // every node must let a newcomer in
		return step.On.Chosen() || slices.ContainsFunc(chosen, func(other engine.Step) bool { return other.Action == steps.ActionJoin })
	case step.Action == images.ActionUnpin: // the charts and the manifests that are left out still run the old images
		return step.On.Chosen() && !slices.ContainsFunc(all, func(other engine.Step) bool { return other.On == nil })
	case step.Action == steps.ActionClose:
		return mayClose(step, chosen, all)
	case step.Action == steps.ActionEtcd && upgrades: // every member goes before any takes the next minor
		return true
	case step.Action == steps.ActionImages && upgrades: // every node gets the new kube-proxy
		return true
	}
	return step.On != nil && step.On.Chosen() && awaitedBy(step, all) == nil
}

// mayClose keeps a rule while a step that is left out may still need it. Otherwise every node closes to a chosen host that has left.
func mayClose(step engine.Step, chosen, all []engine.Step) bool {
	waits := func(other engine.Step) bool {
		if other.On == nil || other.On.Chosen() && awaitedBy(other, all) == nil {
			return false
		}
		return other.On.Absent() || other.Action == steps.ActionConfigure || other.Action == steps.ActionOpen && other.On == step.On
	}
	removes := slices.ContainsFunc(chosen, func(other engine.Step) bool { return other.On.Absent() })
	return (step.On.Chosen() || removes) && !slices.ContainsFunc(all, waits)
}

func upgradesControlPlane(step engine.Step) bool {
	return step.Action == steps.ActionUpgrade && step.On.ControlPlane()
}

func storesConfig(step engine.Step) bool { return step.Action == steps.ActionConfigure && step.Stores }

// awaitedBy finds a step that is left out, and without which this one would be wrong.
func awaitedBy(step engine.Step, all []engine.Step) *engine.Step {
	var (
		joins      = !step.On.Facts.Joined && step.On.Present() && !step.On.Etcd()
		addsMember = step.Has(func(e agent.Effects) bool { return e.AddsMember })
		newKubelet = step.Action == steps.ActionKubelet && !step.On.Etcd() || step.Action == steps.ActionUpgrade && !step.On.ControlPlane()
		follows    = joins || step.Action == steps.ActionConfigure && !step.On.ControlPlane()
		stored     = slices.ContainsFunc(all, func(other engine.Step) bool { return storesConfig(other) && other.On.Chosen() })
	)
	for _, other := range all {
		if other.On == nil || other.On.Chosen() {
			continue
		}
		switch {
		case other.Action == steps.ActionInit:
			return &other
		case upgradesControlPlane(other) && (newKubelet || joins): // no kubelet may be newer than a server
			return &other
		case upgradesControlPlane(other) && other.Stores && step.Action == steps.ActionUpgrade:
			return &other
		case storesConfig(other) && !stored && follows:
			return &other
		case other.Action == steps.ActionForget && other.On.ControlPlane() && addsMember:
			return &other
		}
	}
	return nil
}
