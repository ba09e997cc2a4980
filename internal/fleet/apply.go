package fleet

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/op/upgrade"
)

// Apply brings the hosts and their cluster up to a file that has a Fleet.
func Apply(ctx context.Context, file *config.File, options Options) (Result, error) {
	return verb{prepare: (*run).prepareApply, plan: (*run).planApply, finish: (*run).finishApply}.run(ctx, file, options)
}

func (r *run) prepareApply() error {
	return cmp.Or(r.judge(check.FleetFlags(r.file, "").With(finding.Error).Ignoring(r.Ignored)), r.readInputs())
}

// finishApply does the bookkeeping, which is no difference to anybody and so has no step.
func (r *run) finishApply(ctx context.Context, result *Result) error {
	if err := r.recordManifests(ctx); err != nil {
		return err
	}
	if err := r.everywhere(filter(r.present(), (*host).chosen), func(h *host, listen listener) error {
		if !h.facts.OffPath {
			return nil
		}
		return h.perform(ctx, plain(task.PutOnPath), listen, nil)
	}); err != nil {
		return err
	}
	if slices.ContainsFunc(result.Steps, func(step Step) bool { return step.Action == "join" }) {
		if err := r.spreadDNS(ctx); err != nil {
			return err
		}
	}
	return r.renewKubeconfig(ctx, result)
}

func (r *run) planApply(ctx context.Context) (Plan, error) {
	if err := r.judge(r.choose()); err != nil {
		return Plan{}, err
	}
	if p, err := r.planUnfinishedEncryption(ctx); err != nil || p.Partial {
		return p, err
	}
	if err := r.judge(r.decide()); err != nil {
		return Plan{}, err
	}
	if err := r.preparePath(ctx); err != nil {
		return Plan{}, err
	}
	if err := r.judge(append(check.FleetFlags(r.file, r.goal.version).Ignoring(r.Ignored), r.unequalFiles()...)); err != nil {
		return Plan{}, err
	}
	ahead := r.noteProgress(ctx)
	if err := r.preview(ctx); err != nil {
		return Plan{}, err
	}
	plan, found := r.narrow(r.plan())
	if !r.goal.partial {
		found = append(found, check.PlacementOn(r.comingNodes(), r.manifests).Ignoring(r.Ignored)...)
	}
	if err := r.judge(found); err != nil {
		return plan, err
	}
	return r.withStages(ctx, r.withPath(r.withRehearsals(plan)), ahead && len(r.goal.path) == 0)
}

// plan is the whole of apply. Dead hosts are taken out first, since etcd accepts no new member while one is down.
// Live ones that are to leave go last, once their replacements have joined.
func (s *state) plan() Plan {
	p := Plan{Partial: s.goal.partial || len(s.goal.path) > 0}
	if s.cluster != nil && s.cluster.lead == nil {
		p.add(s.interrupted(), 1, s.resumeStep)
		return p
	}
	if s.cluster != nil {
		s.planForgetting(&p)
		s.planRollout(&p)
	}
	if p.Partial {
		return p
	}
	s.planGrowth(&p)
	p.add(s.members(), atOnce, s.markStep)
	if len(s.objectChanges) > 0 {
		p.addForCluster(Step{Action: "manifests", Summary: "apply the manifests", Changes: s.objectChanges}.doing(applyManifests))
	}
	s.planPruning(&p)
	s.planRemoval(&p)
	if s.cluster != nil && s.cluster.tokens && len(s.newcomers()) == 0 { // after a join they go anyway
		p.addForCluster(stepf("revoke", "revoke the token that an earlier run left").doing(func(ctx context.Context, e *execution, _ Step) error {
			return e.cluster.revokeTokens(ctx)
		}))
	}
	return p
}

func (s *state) resumeStep(h *host) Step {
	if s.goal.move == upgrade.Revert && !h.facts.Began(task.Configure) {
		return Step{Action: "upgrade", Summary: s.upgradeSummary(h), first: true}.doing(performs(task.Upgrade))
	}
	if h.facts.Began(task.Upgrade) {
		return Step{Action: "upgrade", Summary: "finish the upgrade to " + s.goal.programs(), first: true}.doing(performs(task.Upgrade))
	}
	return stepf("configure", "finish the change of settings").doing(performs(task.Configure))
}
