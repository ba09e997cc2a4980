package rejoin

import (
	"context"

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
	return r.node.PlanAsOwn(r.spec, node.Rejoin, path, before, now)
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
