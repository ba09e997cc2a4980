package proxymode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// annotationSettings on the pods of kube-proxy and flannel is a hash of their ConfigMap.
const annotationSettings = "slipway/settings"

// Pods are those of kube-proxy or flannel.
func Pods(addon string) kube.Path { return kube.Pods.System().Labelled("k8s-app=" + addon) }

// IsCurrent reports a pod that has the settings of its DaemonSet's template.
func IsCurrent(pod corev1.Pod, set *appsv1.DaemonSet) bool {
	template := set.Spec.Template
	return SettingsOf(pod.Spec) == SettingsOf(template.Spec) && pod.Annotations[annotationSettings] == template.Annotations[annotationSettings]
}

// Renew gives a node a current pod of kube-proxy or flannel. With anew it also replaces one that is current.
// A DaemonSet makes no pod until the old one has ended, so whatever runs there afterwards is the new one.
func Renew(ctx context.Context, api *kube.Client, addon, node string, anew bool) error {
	set, err := kube.Find[appsv1.DaemonSet](ctx, api, kube.DaemonSets.System().Named(addon))
	if err != nil || set == nil {
		return err
	}
	// This loops because the controller may make one more pod from the template that it last saw.
	err = wait.Every(300*time.Millisecond).Until(ctx, startPatience, func(ctx context.Context) error {
		pods, err := kube.List[corev1.Pod](ctx, api, Pods(addon).Where("spec.nodeName="+node))
		if err != nil {
			return err
		}
		waiting := errors.New("the DaemonSet has made no new pod")
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && IsCurrent(pod, set) && !anew {
				return nil
			}
			if pod.DeletionTimestamp != nil {
				waiting = fmt.Errorf("the pod %s has not ended", pod.Name)
			} else if err := api.Discard(ctx, kube.Pods.System().Named(pod.Name)); err != nil {
				return err
			}
		}
		anew = false
		return waiting
	})
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return finding.Errorf(Finding, "the node %s has not been given a new %s", node, addon).Quoting(err.Error()).
		Next("see that its kubelet and the controller manager run, and run the same command again")
}

// FlannelUsesNFTables reads what flannel's new pods are told. It is nil in a cluster without slipway's flannel.
func FlannelUsesNFTables(settings *corev1.ConfigMap) *bool {
	var network struct{ EnableNFTables *bool }
	if settings != nil {
		_ = json.Unmarshal([]byte(settings.Data["net-conf.json"]), &network) // what cannot be read is not slipway's
	}
	return network.EnableNFTables
}

// RenewFlannel gives a node a current pod of flannel, and reports whether that uses nftables. It is nil if there is no flannel.
func RenewFlannel(ctx context.Context, api *kube.Client, node string) (nftables *bool, err error) {
	settings, err := kube.Find[corev1.ConfigMap](ctx, api, settingsPath(render.FlannelName))
	if err != nil || settings == nil {
		return nil, err
	}
	return FlannelUsesNFTables(settings), Renew(ctx, api, render.FlannelName, node, false)
}
