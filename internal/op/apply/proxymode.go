package apply

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node/proxymode"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// StepProxyRules deletes what another mode of kube-proxy has left.
const StepProxyRules = "kube-proxy-rules"

// holdProxyMode keeps the stored mode until a fleet has proved the new one on every node. A preview shows all that is to come.
func (c *change) holdProxyMode(ctx context.Context, v plan.View) error {
	if !c.InFleet || c.DryRun || !proxymode.Changes(c.stored, c.shared) {
		return nil
	}
	set, err := kube.Read[appsv1.DaemonSet](ctx, v, proxymode.SetPath())
	if err != nil || set == nil {
		return err
	}
	change, err := proxymode.ChangeOf(set)
	if !change.Proved || change.To != proxymode.Of(c.shared) {
		c.shared.KubeProxy = c.shared.KubeProxy.With(c.stored.KubeProxy.String("mode"), "mode")
	}
	return err
}

// switchesAlone reports a change of mode that no fleet runs. The journal has the old mode, which a killed run may have overwritten.
func (c *change) switchesAlone(v plan.View) (bool, error) {
	before, err := v.Remember("kube-proxy-mode", func() (string, error) { return string(proxymode.Of(c.stored)), nil })
	runs := c.shared.ControlPlane && !c.shared.Cluster.Proxy.Disabled && !c.stored.Cluster.Proxy.Disabled
	return runs && !c.InFleet && proxymode.Mode(before) != proxymode.Of(c.shared), err
}

// checkProxyMode lets a node change the mode by itself only where it is the one that runs kube-proxy.
func (c *change) checkProxyMode(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if alone, err := c.switchesAlone(v); err != nil || !alone || !proxymode.Changes(c.stored, c.shared) {
		return nil, err
	}
	set, err := kube.Read[appsv1.DaemonSet](ctx, v, proxymode.SetPath())
	if err != nil || set == nil {
		return nil, err
	}
	place := c.file.Place(config.KubeProxyKind, "mode")
	if slices.ContainsFunc(c.otherNodes(), func(other corev1.Node) bool { return other.Labels[corev1.LabelOSStable] != "windows" }) {
		return nil, finding.Errorf(proxymode.Finding, "kube-proxy's mode cannot change from %s to %s from one node: every host must be checked, proved and cleared",
			proxymode.Of(c.stored), proxymode.Of(c.shared)).At(place).
			Next("set `mode: %s`; or make the edit in a fleet's file, which `%s adopt` writes", proxymode.Of(c.stored), c.Program)
	}
	v.InPreview().Warn(proxymode.Cost(c.stored, c.shared).At(place))
	return nil, v.Judge(proxymode.Check(ctx, c.stored, c.shared).Ignoring(c.Ignored))
}

// planProxyRules comes once kube-proxy and flannel have their new settings.
func (c *change) planProxyRules(ctx context.Context, v plan.View) ([]plan.Change, error) {
	alone, err := c.switchesAlone(v)
	if err != nil {
		return nil, err
	}
	if !alone {
		return proxymode.PlanNoRemains(ctx, v, c.wanted)
	}
	if set, err := kube.Read[appsv1.DaemonSet](ctx, v, proxymode.SetPath()); err != nil || set == nil {
		return nil, err
	}
	settle := func(ctx context.Context) error {
		api, err := c.connect()
		if err != nil {
			return err
		}
		if err := proxymode.Settle(ctx, v, c.wanted, api); err != nil || !c.shared.RunsFlannel() {
			return err
		}
		nftables, err := proxymode.RenewFlannel(ctx, api, c.wanted.Node.Name)
		if err != nil || nftables == nil {
			return err
		}
		return proxymode.SettleFlannel(ctx, c.wanted, *nftables)
	}
	return []plan.Change{plan.Action{Name: "prove kube-proxy's new mode, and delete the other modes' rules", Do: settle}}, nil
}

// flannelLagsBehind finds the flannel of a run that was killed between storing kube-proxy's mode and giving flannel the same.
func (c *change) flannelLagsBehind(ctx context.Context, v plan.View) bool {
	settings, _ := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.FlannelName)) // the DaemonSet's read has the same error
	nftables := proxymode.FlannelUsesNFTables(settings)
	return nftables != nil && *nftables != (proxymode.Of(c.shared) == proxymode.NFTables)
}

// duringModeChange replaces no pod, since the fleet does so node by node. Without a fleet, kube-proxy's settings must wait.
func (c *change) duringModeChange(changes []plan.Change) ([]plan.Change, error) {
	if len(changes) == 0 || c.InFleet {
		return changes, nil
	}
	return nil, finding.Errorf(proxymode.Finding, "a change of kube-proxy's mode is unfinished, so its other settings have to wait").
		Next("finish it with `%s apply`, and the fleet's file", c.Program)
}
