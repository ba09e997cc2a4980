package fleet

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/ui"
)

// spreadDNS moves one of CoreDNS's pods when all of them run on the node that was there first. Its successor prefers another node.
func (r *run) spreadDNS(ctx context.Context) error {
	pods, err := list[corev1.Pod](ctx, r.cluster.api, kube.Pods.System().Labelled("k8s-app=kube-dns"))
	if err != nil || len(pods) < 2 || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != pods[0].Spec.NodeName || !isServing(pod) }) {
		return err
	}
	nodes, err := list[corev1.Node](ctx, r.cluster.api, kube.Nodes)
	if err != nil || !slices.ContainsFunc(nodes, func(node corev1.Node) bool {
		repels := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key != render.LabelControlPlane })
		return node.Name != pods[0].Spec.NodeName && render.IsReady(&node) && !repels
	}) {
		return err
	}
	r.Report(ui.Event{Type: "progress", Step: "dns", Message: "move one CoreDNS pod off " + pods[0].Spec.NodeName + ", which had them all"})
	return remove(ctx, r.cluster.api, kube.Pods.System().Named(pods[0].Name))
}

func isServing(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}
