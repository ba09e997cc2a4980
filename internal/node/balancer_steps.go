package node

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planEnlist adds this control plane to the stored list.
func planEnlist(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !spec.Balanced() {
		return nil, nil
	}
	return planBackendsEdit(ctx, v, func(stored render.Backends) render.Backends { return stored.With(ownBackend(spec)) })
}

// planBalancer leaves the pod of a node in service as it is, since its list may have grown.
func (i *initRun) planBalancer(ctx context.Context, v plan.View) ([]plan.Change, error) {
	path := i.spec.Layout.Manifest(layout.Balancer)
	switch {
	case v.Exists(path) && !v.Wrote(path):
		return nil, nil
	case !i.spec.Balanced():
		return []plan.Change{plan.File{Path: path, Remove: true}}, nil
	}
	return planBalancer(ctx, v, i.spec, render.Balancer{Image: i.spec.BalancerImage(), Backends: render.Backends{ownBackend(i.spec)}})
}

func (j *joinRun) planBalancer(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	spec := cluster.spec
	if !spec.Balanced() {
		return nil, nil
	}
	if !runsBalancer(spec) {
		v.Warn(finding.Warnf(diagnose.BalancerFinding, "a Windows node runs no load balancer, so its kubelet depends on %s alone", cluster.client.Server()).
			Next("give its kube-proxy that address too, or give the cluster a controlPlaneEndpoint of your own"))
		return nil, nil
	}
	var backends render.Backends
	err := kube.Retry(ctx, apiTimeout(spec), func(ctx context.Context) (err error) {
		backends, err = StoredBackends(ctx, cluster.client)
		return err
	})
	if err != nil {
		return nil, err
	}
	if spec.ControlPlane && len(backends) > 0 {
		backends = backends.With(ownBackend(spec))
	}
	return planBalancer(ctx, v, spec, render.Balancer{Image: spec.BalancerImage(), Backends: backends})
}

func (j *joinRun) waitBalancer(ctx context.Context, v plan.View) error {
	cluster, err := j.cluster(ctx, v)
	if err != nil || !cluster.spec.Balanced() {
		return err
	}
	return waitBalancer(ctx, v, cluster.spec)
}

// atGivenServer keeps a join to the address that it was given, in a cluster with balancers.
// There cluster-info can name only one of the control planes, and that one may be dead.
func atGivenServer(ctx context.Context, client *kube.Client, discovery config.Discovery) *kube.Client {
	if discovery.BootstrapToken == nil {
		return client
	}
	given := client.At("https://" + discovery.BootstrapToken.APIServerEndpoint)
	if given.Server() == client.Server() {
		return client
	}
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	if backends, _ := StoredBackends(ctx, given); len(backends) > 0 {
		return given
	}
	return client
}

// throughFound leads a joining control plane's admin.conf, which names its own API server, to one that is up.
func (j *joinRun) throughFound(admin *kube.Client, err error) (*kube.Client, error) {
	if err != nil || !j.controlPlane() || j.found == nil || !j.found.spec.Balanced() {
		return admin, err
	}
	return admin.At(j.found.client.Server()), nil
}

// planDelist takes a control plane that is being reset off the stored list. That must not stop the reset.
func planDelist(v plan.View, spec *config.Spec, client *kube.Client) []plan.Change {
	if client == nil || !spec.Balanced() {
		return nil
	}
	return []plan.Change{plan.Action{Name: "take " + ownBackend(spec).String() + " off the load balancers' stored list", Do: func(ctx context.Context) error {
		runner := &plan.Runner{Store: client.Store(resetAPIPatience)}
		err := runner.Run(ctx, inOrder([]plan.Step{
			{Name: "list", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return planBackendsEdit(ctx, v, func(stored render.Backends) render.Backends { return stored.Without(ownBackend(spec)) })
			}},
			{Name: "cluster-info", Plan: withSpec(spec, planAnnounceListed)},
		}))
		if err != nil && ctx.Err() == nil {
			v.Warn(finding.Warnf(diagnose.BalancerFinding, "this node stays on the stored list of API servers").Quoting(err.Error()).
				Next("run `%s balancer set --store --backends IP:PORT,...` on another control plane", spec.Program))
		}
		return ctx.Err()
	}}}
}

// listsItself reports a control plane that gets its balancer, or a new address, in this change.
func (a *applyRun) listsItself() bool {
	return a.wanted.ControlPlane && (a.running.Endpoint != a.wanted.Endpoint || !a.running.Balanced())
}

func (a *applyRun) withItself(backends render.Backends) render.Backends {
	return backends.Without(ownBackend(a.running)).With(ownBackend(a.wanted))
}

// planBalancer follows the config's image. A list that the node has is for `balancer set` to change.
func (a *applyRun) planBalancer(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !runsBalancer(a.wanted) {
		return nil, nil
	}
	backends := balancerOnDisk(v, a.wanted.Layout).Backends
	first := len(backends) == 0
	if first && !a.wanted.ControlPlane && !a.stored.Balanced() { // a dry run, ahead of the control plane that stores the list
		return []plan.Change{plan.Action{Name: "write " + a.wanted.Layout.Manifest(layout.Balancer)}}, nil
	}
	if first {
		var err error
		if backends, err = viewBackends(ctx, v); err != nil {
			return nil, err
		}
	}
	if a.listsItself() || first && a.wanted.ControlPlane {
		backends = a.withItself(backends)
	}
	return planBalancer(ctx, v, a.wanted, render.Balancer{Image: a.wanted.BalancerImage(), Backends: backends})
}

func (a *applyRun) waitBalancer(ctx context.Context, v plan.View) error {
	if !a.kubeletActive || !v.Wrote(a.wanted.Layout.Manifest(layout.Balancer)) {
		return nil
	}
	return waitBalancer(ctx, v, a.wanted)
}

func (a *applyRun) planEnlist(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !a.wanted.Balanced() || !a.listsItself() && !v.Wrote(a.wanted.Layout.Manifest(layout.Balancer)) {
		return nil, nil
	}
	return planBackendsEdit(ctx, v, a.withItself)
}

// planNoBalancer removes the pod once the cluster has moved to another endpoint.
func (a *applyRun) planNoBalancer(context.Context, plan.View) ([]plan.Change, error) {
	had := a.running.Balanced() || slices.ContainsFunc(a.history.Earlier, func(e earlierConfig) bool { return e.Needs.Server == balancerURL })
	if a.wanted.Balanced() || !had {
		return nil, nil
	}
	return []plan.Change{plan.File{Path: a.wanted.Layout.Manifest(layout.Balancer), Remove: true}}, nil
}
