package timer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/lock"
	"slipway/internal/node"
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
