package apply

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kernel"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const stepPodNetwork = "addon/pod-network"

// ChangesPodNetwork reports a change of flannel, its enforcer or kube-proxy, which run on every node.
func (r Result) ChangesPodNetwork() bool {
	ofFlannel := slices.ContainsFunc(r.Differences, func(d Difference) bool { return d.Step == stepPodNetwork || d.Step == StepEnforcer })
	return ofFlannel || slices.Contains(r.Restarts, render.KubeProxyName)
}

// getsFlannel reports the change that first asks for it.
func (c *change) getsFlannel() bool { return c.shared.RunsFlannel() && !c.stored.RunsFlannel() }

// planKernel is for a node that gets flannel after it has joined.
func (a *pass) planKernel(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return kernel.Running().Prepare(ctx, v, kernel.OfPodNetwork(a.wanted), a.Ignored)
}

// planPodNetwork follows the config. A new release of flannel is an upgrade's business.
func (a *pass) planPodNetwork(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !a.shared.RunsFlannel() {
		return nil, nil
	}
	running, err := addon.Flannel(ctx, v)
	before, _ := render.Flannel(a.stored)
	after, _ := render.Flannel(a.shared)
	unchanged := !a.getsFlannel() && !a.leavesOtherRanges && node.Hash(before) == node.Hash(after)
	if err != nil || running != nil && unchanged && !a.flannelLagsBehind(ctx, v) {
		return nil, err
	}
	if i := slices.IndexFunc(a.nodes, func(n corev1.Node) bool { return render.IsReady(&n) }); i >= 0 && running == nil && a.getsFlannel() {
		if err := v.Judge(finding.List{finding.Errorf(addon.PodNetworkCheck, "the node %s has a pod network already, and a second would cut its pods off", a.nodes[i].Name).
			At(a.file.Place(config.SettingsKind, "podNetwork")).Next("leave podNetwork out; or first remove the other network, and its file in /etc/cni/net.d on every node"),
		}.Ignoring(a.Ignored)); err != nil {
			return nil, err
		}
	}
	return addon.PlanFlannel(ctx, v, a.shared)
}

func (a *pass) waitPodNetwork(ctx context.Context, v plan.View) error {
	if !a.getsFlannel() {
		return nil
	}
	return addon.WaitPodNetwork(ctx, v, a.wanted)
}
