package apply

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/service"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/ui"
)

// spreadDNS moves one of CoreDNS's pods when all of them run on the node that was there first. Its successor prefers another node.
func spreadDNS(ctx context.Context, r *engine.Run) error {
	pods, err := service.DNSPods(ctx, r.API())
	if err != nil || len(pods) < 2 {
		return err
	}
	crowded := pods[0].Spec.NodeName
	if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != crowded || !service.Serves(pod) }) {
		return nil
	}
	nodes, err := kube.FindAll[corev1.Node](ctx, r.API(), kube.Nodes)
	if err != nil || !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.Name != crowded && takesDNS(node) }) {
		return err
	}
	r.Report(ui.Event{Type: "progress", Step: "dns", Message: "move one CoreDNS pod off " + crowded + ", which had them all"})
	return r.API().Discard(ctx, kube.Pods.System().Named(pods[0].Name))
}

func takesDNS(node corev1.Node) bool {
	repels := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key != render.LabelControlPlane })
	return render.IsReady(&node) && !repels
}
