package timer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/lock"
	"slipway/internal/node"
	"slipway/internal/wait"
)

// TurnLease is the Lease in kube-system that a timer holds during its turn.
const TurnLease = "slipway-renew-certs"

// Turn is the time in which one timer of the cluster works.
type Turn struct {
	// local is nil for a user who is not root, and so cannot take the node's locks.
	local        *lock.Turn
	releaseLease func()
}

// TakeTurn waits until no fleet is at work on this node, and no other control plane's timer is.
// Without an API server there is no control plane to wait for, and renewal may be what brings it back.
// While it waits, it keeps no operator out.
func TakeTurn(ctx context.Context, kubeconfig, work string, note func(string)) (*Turn, error) {
	l := host.Layout()
	hostname, err := host.Hostname()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(node.KubeletName(l), hostname)
	lease := lock.Lease{Name: TurnLease, Holder: name, Connect: func() (*kube.Client, error) { return kube.FromFile(kubeconfig) }}
	if len(host.Privileged()) > 0 {
		turn := &Turn{}
		if err := turn.takeLease(ctx, lease, note); err != nil {
			return nil, err
		}
		return turn, nil
	}
	return takeTurn(ctx, l.StateDir(), "the timer's "+work+" on "+name, lease, note)
}

func takeTurn(ctx context.Context, stateDir, holder string, lease lock.Lease, note func(string)) (*Turn, error) {
	for {
		local, err := lock.Timer(ctx, stateDir, holder, func(other string) { note("waiting for " + other) })
		if err != nil {
			return nil, err
		}
		turn := &Turn{local: local}
		err = turn.UntilOperator(ctx, func(ctx context.Context) error {
			if err := awaitIdleNode(ctx, stateDir); err != nil {
				return err
			}
			return turn.takeLease(ctx, lease, note)
		})
		if err == nil {
			return turn, nil
		}
		turn.Release()
		if !errors.Is(err, lock.ErrOperator) {
			return nil, err
		}
	}
}

func (t *Turn) takeLease(ctx context.Context, lease lock.Lease, note func(string)) error {
	// An etcd host has no API. Its member takes new certificates up while it runs, and any restart asks the quorum first.
	if node.IsEtcdHost(host.Layout()) {
		return nil
	}
	release, err := lease.Take(ctx, func(other string) { note("waiting for " + other + " to finish its turn") })
	switch {
	case err == nil:
		t.releaseLease = release
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		note("going ahead without asking whether another control plane is at work: " + err.Error())
	}
	return nil
}

// UntilOperator does work that is safe to interrupt. If an operator's run needs the cluster first,
// the error is lock.ErrOperator, and the caller must Release the turn.
func (t *Turn) UntilOperator(ctx context.Context, work func(context.Context) error) error {
	if t.local == nil {
		return work(ctx)
	}
	return t.local.UntilOperator(ctx, work)
}

// Release ends the turn.
func (t *Turn) Release() {
	if t.releaseLease != nil {
		t.releaseLease()
	}
	if t.local != nil {
		t.local.Unlock()
	}
}

// awaitIdleNode lets an operator's command on this node end first. The work takes that lock itself.
func awaitIdleNode(ctx context.Context, stateDir string) error {
	return wait.Every(time.Second).Try(ctx, func(ctx context.Context) error {
		unlock, err := lock.Node(ctx, stateDir)
		if _, busy := errors.AsType[finding.Finding](err); err == nil {
			unlock()
		} else if !busy {
			return wait.Stop(err)
		}
		return err
	})
}
