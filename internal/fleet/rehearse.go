package fleet

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/fleet/task"
	"slipway/internal/op/upgrade"
)

// Rehearse tries a file's next change of the control plane on a copy, on one host. It loads images there, and changes nothing else.
func Rehearse(ctx context.Context, file *config.File, options Options) (Result, error) {
	return verb{prepare: (*run).readInputs, plan: func(r *run, _ context.Context) (p Plan, err error) {
		if err := cmp.Or(r.needCluster().Err(), r.judge(r.decide())); err != nil {
			return p, err
		}
		lead := []*host{r.cluster.lead}
		p.add(lead, 1, func(*host) Step { return changeRehearsal() })
		if r.storesVersion() && r.goal.move != upgrade.Revert {
			p.add(filter(lead, func(h *host) bool { return h.Bundle != "" }), 1, imagesStep)
			p.add(lead, 1, func(*host) Step { return r.upgradeRehearsal() })
		}
		return p, nil
	}}.run(ctx, file, options)
}

func rehearses(kind task.Kind) work {
	return func(ctx context.Context, e *execution, step Step) error {
		request := e.request(step.host, kind)
		request.Version = task.Version
		return step.host.perform(ctx, request, e.progress(step.host), nil)
	}
}

func changeRehearsal() Step {
	return stepf("rehearse", "try the file's settings on a private copy").doing(rehearses(task.RehearseChange))
}

func (s *state) upgradeRehearsal() Step {
	return stepf("rehearse", "try %s on a private copy", s.goal.programs()).doing(rehearses(task.RehearseUpgrade))
}

// withRehearsals puts one before the first control plane's new settings, and one before its new version.
func (r *run) withRehearsals(p Plan) Plan {
	if !r.Rehearse || r.goal.partial {
		return p
	}
	before := func(action Action, rehearsal Step) {
		at := slices.IndexFunc(p.stages, func(s stage) bool { return s.steps[0].Action == action && s.steps[0].host.ControlPlane() })
		if at >= 0 {
			rehearsal.host, rehearsal.Host = p.stages[at].steps[0].host, p.stages[at].steps[0].Host
			p.stages = slices.Insert(p.stages, at, stage{[]Step{rehearsal}, 1})
		}
	}
	before("configure", changeRehearsal())
	if r.goal.move != upgrade.Revert {
		before("upgrade", r.upgradeRehearsal())
	}
	return p
}
