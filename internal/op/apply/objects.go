package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/objects"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planClusterInfo sends joining nodes to the cluster's address.
func (a *pass) planClusterInfo(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if a.wanted.Balanced() {
		return balancer.PlanAnnounce(ctx, v, a.wanted)
	}
	wanted := a.server(a.wanted)
	return objects.PlanAnnounce(ctx, v, wanted, func(server string) bool { return a.outdated(server, wanted) })
}

// stepHistory is bookkeeping, which the preview leaves out.
const stepHistory = "upload-config/history"

func (a *pass) planHistory(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := a.nextHistory()
	grows := len(next.Earlier) > 0 && (node.Hash(next.Earlier) != node.Hash(a.history.Earlier) || next.Server != a.history.Server)
	own, err := render.SlipwayConfig(a.shared)
	if err != nil || !grows && !slices.Contains(a.sharedChanges(), config.SettingsKind) {
		return nil, err
	}
	if grows {
		text, _ := json.Marshal(next) // a history always encodes
		own[0].(*corev1.ConfigMap).Data[historyKey] = string(text)
	}
	return kube.Apply(ctx, v, own...)
}

// planStored uploads the documents whose meaning changes.
func (a *pass) planStored(ctx context.Context, v plan.View) ([]plan.Change, error) {
	own, ownErr := render.SlipwayConfig(a.shared)
	kubelet, err := render.KubeletConfigMap(a.shared)
	if err := cmp.Or(err, ownErr); err != nil {
		return nil, err
	}
	configMaps := map[string]runtime.Object{config.SettingsKind: own[0], config.KubeletKind: kubelet[0], config.ClusterKind: render.KubeadmConfig(a.shared)[0]}
	var changed []runtime.Object
	order := []string{config.SettingsKind, config.KubeletKind, config.ClusterKind}
	if a.stored.HostedEtcd() && !a.shared.HostedEtcd() { // without the Settings' note, that etcd would look like someone else's
		slices.Reverse(order)
	}
	for _, kind := range order {
		if slices.Contains(a.sharedChanges(), kind) {
			changed = append(changed, configMaps[kind])
		}
	}
	return kube.Apply(ctx, v, changed...)
}
