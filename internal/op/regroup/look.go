package regroup

import (
	"context"
	"os"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
)

// Member is what a host can tell of its own, without the others.
type Member struct {
	// Log is zero when it cannot be read. LogProblem then says why.
	Log        etcd.Log
	LogProblem string
	HasLeader  bool
	// Held reports a member that a recovery keeps stopped.
	Held bool
	// Name is the member's own, and PeerURLs are those at the new address.
	Name     string
	PeerURLs []string
	// Known is the list by which it dials its peers. It is empty if that cannot be read.
	Known etcd.Members
	// Expired names the host's certificates for etcd that are out of date. Look leaves it to its caller.
	Expired []string
	// Obstacles would keep Run from meeting the others.
	Obstacles finding.List
}

// Look changes nothing.
func Look(ctx context.Context, move Move) (Member, error) {
	moved, err := move.pod(nil)
	if err != nil {
		return Member{}, err
	}
	present := node.Manifest(plan.Disk(), host.Layout(), layout.Etcd)
	state := etcd.LocalOf(present).ReadState(ctx)
	m := Member{
		Log:        state.Log,
		LogProblem: state.LogProblem,
		HasLeader:  state.HasLeader != nil && *state.HasLeader,
		Held:       staticpod.Held(present),
		Name:       etcd.LocalOf(moved).Name,
		PeerURLs:   etcd.LocalOf(moved).PeerURLs,
	}
	// A member that runs has its database locked.
	if own, err := asPeer(present); err == nil && state.Running {
		m.Known, _ = own.Known(ctx)
	}
	if dir := etcd.LocalOf(present).DataDir; m.Known == nil && etcd.CheckStopped(dir) == nil {
		m.Known, _ = etcd.MembersStopped(dir) // another member's list will do
	}
	if _, err = readCA(os.ReadFile); err == nil {
		_, err = certificatesAt(plan.Disk(), moved, move)
	}
	if err != nil {
		m.Obstacles = finding.From(err)
	}
	return m, ctx.Err()
}
