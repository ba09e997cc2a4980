package restore

import (
	"context"

	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

// pause is nil for a recovery and for an etcd that is kept, whose data is the real cluster's own.
func (r *run) pause() *shelf.Pause {
	if r.archive.Path == node.RecoveryFile || r.KeepEtcd != "" {
		return nil
	}
	return &shelf.Pause{RestoredFrom: r.archive.Created}
}

// planPause also marks a cluster with no schedule, since a drill's apply may bring the real one's.
func (r *run) planPause(ctx context.Context, v plan.View) ([]plan.Change, error) {
	pause := r.pause()
	if pause == nil {
		return nil, nil
	}
	record, err := shelf.PauseRecord.Object(pause)
	if err != nil {
		return nil, err
	}
	return kube.Apply(ctx, v, record)
}

// planEndOfTurn deletes the timers' Lease. A scheduled backup holds it while it is taken, so the restored timers would wait for that turn to end.
func (r *run) planEndOfTurn(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if r.KeepEtcd != "" { // another control plane may have its turn
		return nil, nil
	}
	return kube.Remove(ctx, v, kube.Leases.System().Named(timer.TurnLease))
}
