package join

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/balancer"
	"slipway/internal/node/services"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const stepServices = "services"

// localProxy is where this worker's balancer must listen for kube-proxy, in a cluster whose other workers have another tool's proxy.
// It is zero if kube-proxy dials no loopback address, or if the host may have a proxy of its own. Callers of kubeadm bring theirs.
func (j *run) localProxy(ctx context.Context, v plan.View, cluster foundCluster) (netip.AddrPort, error) {
	spec := cluster.spec
	if spec.ControlPlane || spec.Layout.Windows() || !cluster.runsKubeProxy || j.Program == "kubeadm" {
		return netip.AddrPort{}, nil
	}
	if earlier := balancer.OnDisk(v, spec.Layout).Also; earlier.IsValid() {
		return earlier, nil
	}
	server, err := j.kubeProxyServer(ctx, cluster)
	local := config.LoopbackAddress(server)
	if err != nil || !local.IsValid() || services.Listens(ctx, local) {
		return netip.AddrPort{}, err
	}
	mayBeProxy := func(pod *corev1.Pod) bool { return pod.Spec.HostNetwork }
	if slices.ContainsFunc(node.Manifests(v.ReadFile, spec.Layout), mayBeProxy) {
		return netip.AddrPort{}, nil
	}
	return local, nil
}

func (j *run) kubeProxyServer(ctx context.Context, cluster foundCluster) (server string, err error) {
	err = kube.Retry(ctx, cluster.spec.APITimeout(), func(ctx context.Context) (err error) {
		server, err = addon.KubeProxyServer(ctx, cluster.client)
		return err
	})
	return server, err
}

func (j *run) planLocalProxy(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
	local, err := j.localProxy(ctx, v, cluster)
	if err != nil || !local.IsValid() {
		return nil, err
	}
	backends := j.Backends
	if len(backends) == 0 {
		if backends, err = backendsAt(ctx, cluster.client.Server()); err != nil {
			return nil, err
		}
		v.Warn(finding.Warnf(diagnose.BalancerFinding, "this node's load balancer knows only %s", backends).
			Next("if the cluster has more control planes, run `%s balancer set --backends IP:PORT,...` here", j.Program))
	}
	v.Notef("kube-proxy dials %s, so this node gets a load balancer there", local)
	image := cmp.Or(j.BalancerImage, cluster.spec.BalancerImage())
	return balancer.PlanPod(ctx, v, cluster.spec, render.Balancer{Image: image, Backends: backends, Also: local})
}

// backendsAt gives the addresses in a URL. A balancer has no resolver.
func backendsAt(ctx context.Context, server string) (render.Backends, error) {
	host, port := config.SplitEndpoint(strings.TrimPrefix(server, "https://"))
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	for i, address := range addresses {
		addresses[i] = net.JoinHostPort(address, cmp.Or(port, "443"))
	}
	return render.ParseBackends(strings.Join(addresses, ","))
}

// waitServices costs the seconds that kube-proxy takes to start. So a join by hand spends them only
// where it waits for the pod network anyway, or where it has had to make a way for kube-proxy.
func (j *run) waitServices(ctx context.Context, v plan.View) error {
	cluster, err := j.cluster(ctx, v)
	if err != nil {
		return err
	}
	spec := cluster.spec
	madeWay := v.Wrote(spec.Layout.Manifest(layout.Balancer)) && !spec.Balanced()
	if !cluster.runsKubeProxy || spec.Layout.Windows() || !registersItself(spec) || !j.ProveServices && !spec.RunsFlannel() && !madeWay {
		return nil
	}
	api, err := j.api()
	if err != nil {
		return err
	}
	found, err := services.Prove(ctx, spec, api)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		v.Notef("Services were not tried: %v", err)
	case len(found) == 0:
		v.Notef("Services work on this node")
	}
	return j.judge(v, found)
}
