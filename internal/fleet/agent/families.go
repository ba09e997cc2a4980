package agent

import (
	"context"
	"net/netip"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/install"
	"slipway/internal/node"
	"slipway/internal/node/family"
	"slipway/internal/plan"
)

// CheckFamily asks what keeps a node from a second IP family. The answer is empty if nothing does.
type CheckFamily struct{ Gain family.Gain }

func (t CheckFamily) answer(context.Context, env) (finding.List, error) {
	return family.ThisHost().Check(t.Gain), nil
}

// PrepareFamily has the host forward a second IP family, and proves that it reaches another in it.
type PrepareFamily struct {
	Family config.Family
	// Peer is a control plane's API server, at its address in that family.
	Peer netip.AddrPort
}

// Effects implements Change.
func (PrepareFamily) Effects() Effects { return Effects{Command: condition.Prepare} }

func (t PrepareFamily) carryOut(ctx context.Context, e env) error {
	err := e.onHost(ctx, "family/forwarding", func(v plan.View) []plan.Change { return install.PlanForwarding(v, t.Family) })
	if err != nil {
		return err
	}
	return family.Reach(ctx, t.Peer)
}

// ClearFamily deletes what flannel has left of an IP family that no pod has any more.
type ClearFamily struct{ Family config.Family }

// Effects implements Change.
func (ClearFamily) Effects() Effects {
	return Effects{Command: condition.Prepare, ChangesTraffic: true}
}

func (t ClearFamily) carryOut(ctx context.Context, e env) error {
	if err := family.Clear(ctx, t.Family); err != nil || t.Family != config.IPv6 {
		return err
	}
	return e.onHost(ctx, "family/forwarding", install.PlanNoIPv6AtBoot)
}

// onHost runs one step under the host's lock.
func (e env) onHost(ctx context.Context, name string, changes func(plan.View) []plan.Change) (err error) {
	n, err := node.OpenHost(ctx, e.Options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	step := plan.Step{Name: name, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return changes(v), nil }}
	return n.Complete(ctx, []plan.Step{step})
}
