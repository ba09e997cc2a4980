package member

import (
	"context"
	"errors"
	"os"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/plan"
)

// QuotaDiffers reports a change of the local member's quota.
func QuotaDiffers(before, after *config.Spec) bool { return quotaOf(before) != quotaOf(after) }

func quotaOf(spec *config.Spec) string {
	if spec.Cluster.Etcd.Local == nil {
		return ""
	}
	value, _ := config.ArgValue(spec.Cluster.Etcd.Local.ExtraArgs, "quota-backend-bytes")
	return value
}

// PlanRoom follows a member's restart with a new quota. The alarm of a full etcd outlasts that, and is lifted once every member has room.
// stillFull is called while some member has none.
func PlanRoom(ctx context.Context, spec *config.Spec, stillFull func()) ([]plan.Change, error) {
	client, err := etcd.ForNode(ctx, os.ReadFile, spec, nil)
	if err != nil {
		return nil, err
	}
	if health, _ := client.Health(ctx); !health.OutOfSpace() { // the rollout has proved that etcd answers
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "lift etcd's alarm, once every member has room", Irreversible: true, Do: func(ctx context.Context) error {
		err := client.Reopen(ctx)
		if errors.Is(err, etcd.ErrFull) {
			stillFull()
			return nil
		}
		return err
	}}}, nil
}
