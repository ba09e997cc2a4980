package etcdhost

import (
	"context"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// Prepare makes an etcd host of a machine whose member is still a service. It gets its record and its kubelet, and no pod.
func Prepare(ctx context.Context, goal Goal, options node.Options) (err error) {
	options.Command = condition.TakeOver
	n, err := node.OpenHost(ctx, options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	n.Secrets.MeetSpec(goal.Spec)
	r := run{Goal: goal, node: n}
	return n.Complete(ctx, plan.InOrder(slices.Concat(r.recordSteps("begin"), r.hostSteps(), r.kubeletSteps(true), r.recordSteps("record"))))
}
