package rejoin

import (
	"context"
	"maps"

	"slipway/internal/etcd"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// joining plans with the member as its manifest describes it at that moment.
func (r *run) joining(planner func(*member.Joiner, context.Context) ([]plan.Change, error)) plan.Planner {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		joiner, err := member.Returning(v, r.spec, r.etcd)
		if err != nil {
			return nil, err
		}
		return planner(joiner, ctx)
	}
}

func planCheck(joiner *member.Joiner, ctx context.Context) ([]plan.Change, error) {
	return nil, joiner.Check(ctx)
}

// advance takes the learner one step further, and ends early if etcd cannot start.
func (r *run) advance(step member.LearnerStep) func(context.Context, plan.View) error {
	return func(ctx context.Context, v plan.View) error {
		joiner, err := member.Returning(v, r.spec, r.etcd)
		if err != nil {
			return err
		}
		return r.watcher(v).Guard(ctx, func(ctx context.Context) error { return joiner.Advance(ctx, step) })
	}
}

// planRecord keeps the member's new manifest from counting as a hand edit, unless the old one did.
//
// It follows the promotion. From then on an unfinished operation may roll back to the old manifest,
// since etcd ignores the flags that name the cluster once it has data.
func (r *run) planRecord(_ context.Context, v plan.View) ([]plan.Change, error) {
	path := r.spec.Layout.Manifest(layout.Etcd)
	remembered, _ := v.Recall(etcdManifestBefore)
	before := []byte(remembered)
	now, err := v.ReadFile(path)
	if err != nil || !onlyClusterDiffers(before, now) {
		return nil, err
	}
	return r.planAsOwn(path, before, now)
}

// planAsOwn has a manifest's new content count as slipway's own work, wherever the old content did.
func (r *run) planAsOwn(path string, before, now []byte) ([]plan.Change, error) {
	l, state := r.spec.Layout, &r.node.State
	changes := []plan.Change{plan.Action{Do: func(context.Context) error {
		for _, journal := range otherJournals(l) {
			if err := plan.CountAsWritten(journal, path, before, now); err != nil {
				return err
			}
		}
		return nil
	}}}
	if state.Rendered[path] != node.Hash(before) {
		return changes, nil
	}
	state.Rendered = maps.Clone(state.Rendered)
	state.Rendered[path] = node.Hash(now)
	// A view that has written nothing, or the other manifests would be recorded as rendered too.
	if record := r.node.EtcdHost; record != nil {
		files, err := node.PlanEtcdHost(plan.Disk(), r.spec, record.Cluster, *state)
		return append(changes, files...), err
	}
	files, err := state.Plan(plan.Disk(), l)
	return append(changes, files...), err
}

// onlyClusterDiffers is false for a manifest that someone has edited while the node waited.
func onlyClusterDiffers(before, now []byte) bool {
	old, oldErr := render.ParseManifest(before)
	joined, err := render.ParseManifest(now)
	if oldErr != nil || err != nil {
		return false
	}
	return render.SamePod(member.Joining(old, etcd.LocalOf(joined).Joined), joined)
}
