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

// TakeTurn waits until no fleet is at work on this node, and no other control plane's timer is.
// Without an API server there is no control plane to wait for, and renewal may be what brings it back.
func TakeTurn(ctx context.Context, kubeconfig, work string, note func(string)) (release func(), err error) {
	l := host.Layout()
	hostname, err := host.Hostname()
	if err != nil {
		return nil, err
	}
	name, unlock := cmp.Or(node.KubeletName(l), hostname), func() {}
	if len(host.Privileged()) == 0 {
		holder := lock.TimerPrefix + work + " on " + name
		unlock, err = lock.Cluster(ctx, l.StateDir(), holder, time.Second)
		if held, busy := errors.AsType[lock.Held](err); busy {
			note("waiting for " + held.Holder)
			unlock, err = lock.Cluster(ctx, l.StateDir(), holder, lock.Forever)
		}
		if err != nil {
			return nil, err
		}
		if err := awaitIdleNode(ctx, l.StateDir()); err != nil {
			unlock()
			return nil, err
		}
	}
	lease := lock.Lease{Name: "slipway-renew-certs", Holder: name, Connect: func() (*kube.Client, error) { return kube.FromFile(kubeconfig) }}
	giveUp, err := lease.Take(ctx, func(other string) { note("waiting for " + other + " to finish its turn") })
	switch {
	case err == nil:
		return func() { giveUp(); unlock() }, nil
	case ctx.Err() != nil:
		unlock()
		return nil, ctx.Err()
	}
	note("going ahead without asking whether another control plane is at work: " + err.Error())
	return unlock, nil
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
