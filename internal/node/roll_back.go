package node

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/plan"
)

const (
	rolledBack     = "RolledBack"
	rollbackFailed = "RollbackFailed"
)

// attempt carries out steps, the roll's among them, and on a failure puts back what they changed.
// An interruption leaves the journal for the next run. So does success: end with session.run or Journal.Finish.
func (r *roll) attempt(ctx context.Context, steps []plan.Step) error {
	err := r.session.Run(ctx, steps)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return interrupted()
	case r.session.DryRun || !r.session.CanRollBack():
		return err
	}
	cause := finding.From(err)
	r.session.View(plan.RollbackStep).Notef("%s; going back", cause[0].Summary)
	if err := r.rollBack(ctx); err != nil {
		if ctx.Err() != nil {
			return append(cause, interrupted())
		}
		return slices.Concat(cause, finding.From(err), finding.List{finding.Errorf(rollbackFailed, "going back did not bring the node back to health").
			Next("see `slipway doctor`; once the cause is mended, the same command carries on")})
	}
	if err := r.session.Journal.Finish(); err != nil {
		return append(cause, finding.From(err)...)
	}
	return append(cause, finding.Warnf(rolledBack, "the change was rolled back, and the node is healthy again"))
}

func (r *roll) rollBack(ctx context.Context) error {
	v, spec := r.session.View(plan.RollbackStep), r.previous
	_ = r.session.Run(ctx, r.makeWaySteps()) // it only saves time
	before := map[string][]byte{}
	for _, component := range r.components() {
		before[component], _ = v.ReadFile(spec.Layout.Manifest(component))
	}
	if err := r.session.RollbackFiles(); err != nil {
		return err
	}
	// The kubelet ends the pods of all restored manifests at once. etcd ends sooner without its API server.
	var stops, waits []plan.Step
	for _, component := range r.components() {
		now, _ := v.ReadFile(spec.Layout.Manifest(component))
		restored := !bytes.Equal(now, before[component])
		if restored {
			stops = append(stops, plan.Step{
				Name: plan.RollbackStep + "/stop/" + component,
				Plan: func(context.Context, plan.View) ([]plan.Change, error) {
					return []plan.Change{plan.Action{Settles: component}}, nil
				},
				Wait: func(ctx context.Context, v plan.View) error { return retire(ctx, v, spec, component) },
			})
		}
		waits = append(waits, plan.Step{
			Name: plan.RollbackStep + "/" + component,
			Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
				if !v.Owed(component) {
					return nil, nil
				}
				return []plan.Change{restartStaticPod(spec, component)}, nil
			},
			Wait: func(ctx context.Context, v plan.View) error {
				err := r.waitServing(ctx, v, spec, component)
				if err == nil {
					v.Notef("%s is healthy", component)
				}
				return err
			},
		})
	}
	if err := r.session.Run(ctx, stops); err != nil {
		return err
	}
	if v.Owed(owedKubelet) {
		waits = slices.Insert(waits, 0, plan.Step{
			Name: plan.RollbackStep + "/" + diagnose.Kubelet,
			Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return planKubeletRestart(ctx, v, spec, true)
			},
			Wait: func(ctx context.Context, v plan.View) error {
				return diagnose.Watcher{Spec: spec, Since: r.session.started, Warn: v.Warn}.Kubelet(ctx)
			},
		})
	}
	if err := r.session.Run(ctx, inOrder(waits)); err != nil {
		return err
	}
	return r.session.RollbackObjects(ctx)
}

// makeWaySteps end the new pods through their twins, so that the kubelet starts the old ones the moment they are back.
func (r *roll) makeWaySteps() (steps []plan.Step) {
	for _, component := range r.components() {
		if !r.session.WouldPutBack(r.spec.Layout.Manifest(component)) {
			continue
		}
		steps = append(steps, plan.Step{
			Name: plan.RollbackStep + "/make-way/" + component,
			Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				pod := readManifest(v, r.spec.Layout, component)
				if seen, err := look(ctx, r.spec, component); err != nil || pod == nil || !seen.started() || !v.Wrote(r.spec.Layout.Manifest(component)) {
					return nil, err
				}
				file, err := manifestFile(r.spec.Layout, twinOf(pod))
				file.Quiet = true
				return []plan.Change{file}, err
			},
			Wait: func(ctx context.Context, v plan.View) error {
				return errors.Join(r.waitStopped(ctx, v, component), r.waitReleased(ctx, v, component))
			},
		})
	}
	return steps
}
