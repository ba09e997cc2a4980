package agent

import (
	"context"
	"os"
	"time"

	"slipway/internal/condition"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/op/members"
)

// ReadEtcd has a control plane ask each member about itself.
type ReadEtcd struct{}

func (ReadEtcd) answer(ctx context.Context, e env) (etcd.Health, error) {
	cluster, err := members.Open(ctx, e.Program)
	return cluster.Health, err
}

// MeasureEtcd is ReadEtcd with sizes, and with findings about them.
type MeasureEtcd struct{}

func (MeasureEtcd) answer(ctx context.Context, e env) (members.Status, error) {
	cluster, err := members.Open(ctx, e.Program)
	if err != nil {
		return members.Status{}, err
	}
	return cluster.Status(ctx), nil
}

// RemoveMember has a control plane take a member out of etcd. One that is gone already is success.
type RemoveMember struct {
	ID etcd.ID
	// Force removes a member that works.
	Force bool
}

// Effects implements Change.
func (t RemoveMember) Effects() Effects {
	return Effects{Command: condition.RemoveMember, RemovesMember: true, Member: t.ID}
}

func (t RemoveMember) carryOut(ctx context.Context, e env) error {
	cluster, err := members.Open(ctx, e.Program)
	if err != nil {
		return err
	}
	member, listed, err := cluster.Removable(t.ID.String())
	if err != nil || !listed {
		return err
	}
	return cluster.Remove(ctx, member, func(string) bool { return t.Force })
}

// CheckDefragment refuses if the host's disk has no room for a defragmentation.
type CheckDefragment struct{}

func (CheckDefragment) answer(ctx context.Context, e env) (None, error) {
	cluster, err := members.Open(ctx, e.Program)
	if err != nil {
		return None{}, err
	}
	if err := cluster.CanDefragment(); err != nil {
		return None{}, err
	}
	e.view("etcd").Notef("this node's disk has room for a defragmentation")
	return None{}, nil
}

// Defragment has a control plane go through all members. It refuses unless each one works, and so guards the quorum itself.
type Defragment struct{}

// Effects implements Change.
func (Defragment) Effects() Effects { return Effects{Command: condition.Defragment} }

func (Defragment) carryOut(ctx context.Context, e env) error {
	cluster, err := members.Open(ctx, e.Program)
	if err != nil {
		return err
	}
	v := e.view("etcd")
	warnings, err := cluster.Defragment(ctx, func(text string) { v.Notef("%s", text) })
	for _, warning := range warnings {
		v.Warn(warning)
	}
	return err
}

// stepDown comes before a kubelet or a shutdown ends the host's member. Either may kill a leader before it has handed over,
// and all writes then wait for an election: five seconds or more with Kubespray's settings. A failure costs only that.
func stepDown(ctx context.Context) {
	const timeout = 5 * time.Second
	l := host.Layout()
	own, err := etcd.ReadLocal(os.ReadFile, l)
	if err != nil || own == nil {
		return
	}
	credentials, err := etcd.StackedFiles(node.CertificatesDir(l)).Load(os.ReadFile)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = etcd.New(own.ClientURLs, credentials).StepDown(ctx, own.PeerURLs)
}
