package apply

import (
	"context"
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/plan"
)

// withRoom follows the restart of a full etcd. Its alarm outlasts a larger quota, and every later step needs writes.
// While other members are still full those steps are left to the last control plane.
func (a *pass) withRoom(steps []plan.Step) []plan.Step {
	kept := slices.IndexFunc(steps, func(step plan.Step) bool { return step.Name == node.PodPhase(layout.Etcd)+"/keep" })
	for i := kept + 1; i < len(steps); i++ {
		steps[i] = a.unlessFull(steps[i])
	}
	return slices.Insert(steps, kept+1, plan.Step{Name: node.PodPhase(layout.Etcd) + "/room", Plan: a.planRoom})
}

func (c *change) unlessFull(step plan.Step) plan.Step {
	if planner := step.Plan; planner != nil {
		step.Plan = func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			if c.etcdFull {
				return nil, nil
			}
			return planner(ctx, v)
		}
	}
	if await := step.Wait; await != nil {
		step.Wait = func(ctx context.Context, v plan.View) error {
			if c.etcdFull {
				return nil
			}
			return await(ctx, v)
		}
	}
	return step
}

func (a *pass) planRoom(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !member.QuotaDiffers(a.stored, a.shared) || a.awaitsMember {
		return nil, nil
	}
	return member.PlanRoom(ctx, a.wanted, func() {
		a.etcdFull = true
		v.Warn(finding.Warnf(etcd.SpaceFinding, "this member has its new quota, and etcd refuses writes for as long as any member is full").
			Next("apply the same file on the other control planes, of which the last stores it; if there are none, raise the quota further"))
	})
}
