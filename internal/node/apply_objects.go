package node

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planClusterInfo sends joining nodes to the cluster's address.
func (a *applyRun) planClusterInfo(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if a.wanted.Balanced() {
		return planAnnounceListed(ctx, v, a.wanted)
	}
	wanted := a.server(a.wanted)
	return planAnnounce(ctx, v, wanted, func(server string) bool { return a.outdated(server, wanted) })
}

func planAnnounce(ctx context.Context, v plan.View, wanted string, outdated func(server string) bool) ([]plan.Change, error) {
	return kube.Edit(ctx, v, clusterInfoPath(), func(info *corev1.ConfigMap) {
		kubeconfig, err := clientcmd.Load([]byte(info.Data[render.ClusterInfoKey]))
		if err != nil { // it was of no use to a joining node before, either
			return
		}
		for _, cluster := range kubeconfig.Clusters {
			if outdated(cluster.Server) {
				info.Data[render.ClusterInfoKey] = withServer(info.Data[render.ClusterInfoKey], cluster.Server, wanted)
				// A joining node waits for a missing signature, but gives up at a wrong one.
				maps.DeleteFunc(info.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
			}
		}
	})
}

// withServer edits a kubeconfig as text, which leaves the rest as its author wrote it.
func withServer(kubeconfig, from, to string) string { return strings.ReplaceAll(kubeconfig, from, to) }

// planStored uploads the documents whose meaning changes. The history goes first: a node must never see the new config without it.
func (a *applyRun) planStored(ctx context.Context, v plan.View) ([]plan.Change, error) {
	changed, next := a.sharedChanges(), a.nextHistory()
	remembers := len(next.Earlier) > 0 && (hashOf(next.Earlier) != hashOf(a.history.Earlier) || next.Server != a.history.Server) && !a.session.DryRun
	var objects []runtime.Object
	if remembers || slices.Contains(changed, config.SettingsKind) {
		own, err := render.SlipwayConfig(a.shared)
		if err != nil {
			return nil, err
		}
		if a.session.DryRun {
			own = own[:1] // its readers' rights are no difference of the config
		}
		if remembers {
			text, err := json.Marshal(next)
			if err != nil {
				return nil, err
			}
			own[0].(*corev1.ConfigMap).Data[historyKey] = string(text)
		}
		objects = own
	}
	if slices.Contains(changed, config.KubeletKind) {
		kubelet, err := render.KubeletConfigMap(a.shared)
		if err != nil {
			return nil, err
		}
		objects = append(objects, kubelet[0])
	}
	if slices.Contains(changed, config.ClusterKind) {
		objects = append(objects, render.KubeadmConfig(a.shared)[0])
	}
	return kube.Apply(ctx, v, objects...)
}
