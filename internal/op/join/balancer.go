package join

import (
	"context"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func (j *run) planBalancer(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	spec := cluster.spec
	if !spec.Balanced() {
		return j.planLocalProxy(ctx, v, cluster)
	}
	if !balancer.RunsOn(spec) {
		v.Warn(finding.Warnf(diagnose.BalancerFinding, "a Windows node runs no load balancer, so its kubelet depends on %s alone", cluster.client.Server()).
			Next("give its kube-proxy that address too, or give the cluster a controlPlaneEndpoint of your own"))
		return nil, nil
	}
	var backends render.Backends
	err := kube.Retry(ctx, spec.APITimeout(), func(ctx context.Context) (err error) {
		backends, err = balancer.StoredBackends(ctx, cluster.client)
		return err
	})
	if err != nil {
		return nil, err
	}
	if spec.ControlPlane && len(backends) > 0 {
		backends = backends.With(balancer.OwnBackend(spec))
	}
	return balancer.PlanPod(ctx, v, spec, render.Balancer{Image: spec.BalancerImage(), Backends: backends})
}

func (j *run) waitBalancer(ctx context.Context, v plan.View) error {
	cluster, err := j.cluster(ctx, v)
	if err != nil || !cluster.spec.Balanced() && !balancer.OnDisk(v, cluster.spec.Layout).Also.IsValid() {
		return err
	}
	return balancer.Wait(ctx, v, cluster.spec)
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
	ctx, cancel := context.WithTimeout(ctx, node.ReadPatience)
	defer cancel()
	if backends, _ := balancer.StoredBackends(ctx, given); len(backends) > 0 {
		return given
	}
	return client
}

// throughFound leads a joining control plane's admin.conf, which names its own API server, to one that is up.
func (j *run) throughFound(admin *kube.Client, err error) (*kube.Client, error) {
	if err != nil || !j.controlPlane() || j.found == nil || !j.found.spec.Balanced() {
		return admin, err
	}
	return admin.At(j.found.client.Server()), nil
}
