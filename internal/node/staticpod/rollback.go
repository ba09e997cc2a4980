package staticpod

import (
	"bytes"
	"context"
	"slices"

	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
)

const (
	rolledBack = "RolledBack"
	// RollbackFailed names the finding of a node that is unwell after a rollback.
	RollbackFailed = "RollbackFailed"
)

// Attempt carries out steps, the rollout's among them, and on a failure puts back what they changed.
// An interruption leaves the journal for the next run. So does success: end with Node.Complete or Journal.Finish.
func (r *Rollout) Attempt(ctx context.Context, steps []plan.Step) error {
	err := r.Node.Run(ctx, steps)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return node.Interrupted()
	case r.Node.DryRun || !r.Node.CanRollBack():
		return err
	}
	cause := finding.From(err)
	r.Node.View(plan.RollbackStep).Notef("%s; going back", cause[0].Summary)
	if err := r.rollBack(ctx); err != nil {
		if ctx.Err() != nil {
			return append(cause, node.Interrupted())
		}
		return slices.Concat(cause, finding.From(err), finding.List{finding.Errorf(RollbackFailed, "going back did not bring the node back to health").
			Next("see `slipway doctor`; once the cause is mended, the same command carries on")})
	}
	if kept := r.Node.Journal.Standing(); r.StaysUnfinished && len(kept) > 0 {
		partly := finding.Warnf(rolledBack, "the change was rolled back only as far as a step that cannot be undone, and these stay changed")
		return append(cause, partly.Quoting(kept...).Next("the node is healthy; correct the cause or the file, and run the command again"))
	}
	if err := r.Node.Journal.Finish(); err != nil {
		return append(cause, finding.From(err)...)
	}
	return append(cause, finding.Warnf(rolledBack, "the change was rolled back, and the node is healthy again"))
}

func (r *Rollout) rollBack(ctx context.Context) error {
	v, spec := r.Node.View(plan.RollbackStep), r.Previous
	_ = r.Node.Run(ctx, r.makeWaySteps()) // it only saves time
	before := map[string][]byte{}
	for _, component := range r.Components() {
		before[component], _ = v.ReadFile(spec.Layout.Manifest(component))
	}
	if err := r.Node.RollbackFiles(); err != nil {
		return err
	}
	// The kubelet ends the pods of all restored manifests at once. etcd ends sooner without its API server.
	var stops, waits []plan.Step
	for _, component := range r.Components() {
		now, _ := v.ReadFile(spec.Layout.Manifest(component))
		restored := !bytes.Equal(now, before[component])
		if restored {
			stops = append(stops, plan.Step{
				Name: plan.RollbackStep + "/stop/" + component,
				Plan: plan.Then(plan.Always(plan.Action{Settles: component}), func(ctx context.Context, v plan.View) error { return retire(ctx, v, spec, component) }),
			})
		}
		waits = append(waits, r.comeBackSteps(component)...)
	}
	// The runtime goes first: nothing else can be stopped or seen without it.
	if err := r.Node.Run(ctx, []plan.Step{{Name: plan.RollbackStep + "/" + containerd.Owed, Plan: plan.With(spec, containerd.PlanRestart)}}); err != nil {
		return err
	}
	if err := r.Node.Run(ctx, stops); err != nil {
		return err
	}
	if v.Owed(kubelet.Owed) {
		waits = slices.Insert(waits, 0, plan.Step{
			Name: plan.RollbackStep + "/" + diagnose.Kubelet,
			Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return kubelet.PlanRestart(ctx, v, spec, true)
			},
			Wait: func(ctx context.Context, v plan.View) error {
				return r.Node.Watcher(v, spec).Kubelet(ctx)
			},
		})
	}
	if err := r.Node.Run(ctx, plan.InOrder(waits)); err != nil {
		return err
	}
	return r.Node.RollbackObjects(ctx)
}

// comeBackSteps make the restart that a restored file owes a component, and wait for its health.
func (r *Rollout) comeBackSteps(component string) []plan.Step {
	replacement := Replacement{Spec: r.Previous, Component: component}
	restartIfOwed := func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		if !v.Owed(component) {
			return nil, nil
		}
		restart, err := replacement.planRestart(ctx, v) // no guard may keep a rollback from its end
		return append(replacement.stepAside(v), restart...), err
	}
	waitHealthy := func(ctx context.Context, v plan.View) error {
		err := r.waitServing(ctx, v, r.Previous, component)
		if err == nil {
			v.Notef("%s is healthy", component)
		}
		return err
	}
	return []plan.Step{
		{Name: plan.RollbackStep + "/restart/" + component, Plan: plan.Then(restartIfOwed, replacement.AwaitEnd)},
		{Name: plan.RollbackStep + "/" + component, Plan: plan.Then(replacement.PlanStart, waitHealthy)},
	}
}

// makeWaySteps end the new pods through their twins, so that the kubelet starts the old ones the moment they are back.
func (r *Rollout) makeWaySteps() (steps []plan.Step) {
	putsBack := func(component string) bool { return r.Node.WouldPutBack(r.Spec.Layout.Manifest(component)) }
	for _, component := range r.Components() {
		// An API server goes with its etcd, as on the way there.
		if !putsBack(component) && (component != layout.APIServer || !putsBack(layout.Etcd)) {
			continue
		}
		steps = append(steps, plan.Step{
			Name: plan.RollbackStep + "/make-way/" + component,
			Plan: plan.Then(func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				pod := node.Manifest(v, r.Spec.Layout, component)
				if seen, err := Look(ctx, r.Spec, component); err != nil || pod == nil || !seen.Started() || !v.Wrote(r.Spec.Layout.Manifest(component)) {
					return nil, err
				}
				file, err := File(r.Spec.Layout, twinOf(pod))
				file.Quiet = true
				return append(Replacement{Spec: r.Spec, Component: component}.stepAside(v), file), err
			}, Replacement{Spec: r.Spec, Component: component}.AwaitEnd),
		})
	}
	return steps
}
