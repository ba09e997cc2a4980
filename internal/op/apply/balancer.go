package apply

import (
	"context"
	"slices"

	"slipway/internal/layout"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// listsItself reports a control plane that gets its balancer, or a new address, in this change.
func (a *pass) listsItself() bool {
	return a.wanted.ControlPlane && (a.running.Endpoint != a.wanted.Endpoint || !a.running.Balanced())
}

func (a *pass) withItself(backends render.Backends) render.Backends {
	return backends.Without(balancer.OwnBackend(a.running)).With(balancer.OwnBackend(a.wanted))
}

// planBalancer follows the config's image. A list that the node has is for `balancer set` to change.
func (a *pass) planBalancer(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !balancer.RunsOn(a.wanted) {
		return nil, nil
	}
	backends := balancer.OnDisk(v, a.wanted.Layout).Backends
	first := len(backends) == 0
	if first && !a.wanted.ControlPlane && !a.stored.Balanced() { // a dry run, ahead of the control plane that stores the list
		return []plan.Change{plan.Action{Name: "write " + a.wanted.Layout.Manifest(layout.Balancer)}}, nil
	}
	if first {
		var err error
		if backends, err = balancer.ViewBackends(ctx, v); err != nil {
			return nil, err
		}
	}
	if a.listsItself() || first && a.wanted.ControlPlane {
		backends = a.withItself(backends)
	}
	return balancer.PlanPod(ctx, v, a.wanted, render.Balancer{Image: a.wanted.BalancerImage(), Backends: backends})
}

func (a *pass) waitBalancer(ctx context.Context, v plan.View) error {
	if !a.kubeletActive || !v.Wrote(a.wanted.Layout.Manifest(layout.Balancer)) {
		return nil
	}
	return balancer.Wait(ctx, v, a.wanted)
}

func (a *pass) planEnlist(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !a.wanted.Balanced() || !a.listsItself() && !v.Wrote(a.wanted.Layout.Manifest(layout.Balancer)) {
		return nil, nil
	}
	return balancer.PlanEdit(ctx, v, a.withItself)
}

// planNoBalancer removes the pod once the cluster has moved to another endpoint.
func (a *pass) planNoBalancer(context.Context, plan.View) ([]plan.Change, error) {
	had := a.running.Balanced() || slices.ContainsFunc(a.history.Earlier, func(e earlierConfig) bool { return e.Needs.Server == balancer.URL })
	if a.wanted.Balanced() || !had {
		return nil, nil
	}
	return []plan.Change{plan.File{Path: a.wanted.Layout.Manifest(layout.Balancer), Remove: true}}, nil
}
