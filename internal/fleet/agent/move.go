package agent

import (
	"cmp"
	"context"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/address"
	"slipway/internal/op/apply"
)

// AdmitAddresses readies the certificates of a control plane or an etcd host for the addresses that are to come, its own and the others'.
type AdmitAddresses struct {
	// Stored is the cluster's config, for a control plane.
	Stored config.Stored
	// Coming is the address that this host is to have.
	Coming string
	Move   *address.Move
}

// Effects implements Change.
func (AdmitAddresses) Effects() Effects { return Effects{Command: condition.Move} }

func (t AdmitAddresses) carryOut(ctx context.Context, e env) (err error) {
	e.Command = condition.Move
	var n *node.Node
	if node.IsEtcdHost(host.Layout()) {
		n, err = node.OpenEtcdHost(ctx, e.Options, node.NoJournal)
	} else {
		n, err = node.Open(ctx, e.Options, node.NoJournal)
	}
	if err != nil {
		return err
	}
	defer n.Close(&err)
	if n.EtcdHost != nil {
		t.Stored = n.EtcdHost.Stored
	}
	spec, err := n.Spec(t.Stored)
	if err != nil {
		return err
	}
	return address.Admit(ctx, n, spec, t.Coming, t.Move)
}

// Move is Configure for a node whose address changes, or whose etcd's do. Its Host names the new one as its nodeIP.
// No preview binds it, since what it has to change depends on the hosts that move before it.
type Move struct {
	Config
	// From is the address that it leaves.
	From string
	// Rescues marks a node that is cut off already, so that its pods cannot be moved and have nothing to lose.
	Rescues bool
	// KeepsMember says that its etcd member runs on. The host still asks the quorum before any restart.
	KeepsMember bool
}

// Effects implements Change.
func (t Move) Effects() Effects {
	return Effects{
		Command:         condition.Move,
		StopsMember:     !t.KeepsMember,
		StopsAPIServer:  true,
		Rescues:         t.Rescues,
		RestartsKubelet: !t.Rescues,
		DisturbsPods:    !t.Rescues,
		ReplacesPods:    !t.Rescues && t.Host.ControlPlane(),
		ChangesTraffic:  true,
	}
}

func (t Move) carryOut(ctx context.Context, e env) error {
	file, options, err := t.asApply(ctx, e)
	if err != nil {
		return err
	}
	options.Confirm = func(apply.Result) error { return beginMove(t.From, t.Host) }
	_, err = apply.Run(ctx, file, options)
	return err
}

func beginMove(from string, listed config.FleetHost) error {
	return node.BeginMove(host.Layout(), cmp.Or(from, listed.FirstIP()), listed.FirstIP())
}

// MoveEtcdHost is ConfigureEtcdHost for a host whose address changes. Its Host names the new one as its nodeIP.
type MoveEtcdHost struct {
	Configure ConfigureEtcdHost
	From      string
	// Rescues marks a host that has lost its old address.
	Rescues bool
}

// Effects implements Change.
func (t MoveEtcdHost) Effects() Effects {
	return Effects{Command: condition.Move, StopsMember: t.Configure.RestartsMember, Rescues: t.Rescues, ReplacesPods: t.Configure.RestartsMember}
}

func (t MoveEtcdHost) carryOut(ctx context.Context, e env) error {
	if err := beginMove(t.From, t.Configure.Host); err != nil {
		return err
	}
	return t.Configure.carryOut(ctx, e)
}

// RefreshKubelet restarts a kubelet on the files that it runs, which ends no pod. It then reads its Node's addresses anew.
type RefreshKubelet struct{}

// Effects implements Change.
func (RefreshKubelet) Effects() Effects {
	return Effects{Command: condition.Move, RestartsKubelet: true}
}

func (RefreshKubelet) carryOut(ctx context.Context, e env) error {
	return RestartKubelet{}.carryOut(ctx, e)
}

// EndMove takes the host's record of its move away.
type EndMove struct{}

// Effects implements Change. The pod network has followed by then, and is still to be proved.
func (EndMove) Effects() Effects { return Effects{Command: condition.Move, ChangesTraffic: true} }

func (EndMove) carryOut(context.Context, env) error { return node.EndMove(host.Layout()) }
