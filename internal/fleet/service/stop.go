package service

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

// WorkloadsBehind gives the workloads of some pods, each with how many of its pods are available now.
func WorkloadsBehind(ctx context.Context, api *kube.Client, pods []corev1.Pod) ([]Workload, error) {
	return workloadsOf(ctx, api, slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !kube.LeavesInADrain(pod) }))
}

// AwaitControllers waits until a controller manager is at work. Until then, what a workload says of itself may be old.
func (n Node) AwaitControllers(ctx context.Context) error {
	err := n.awaitControllers(ctx, controllersTimeout)
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(controllersFinding, "no controller manager is at work").Quoting(finding.From(err)[0].Evidence...).
		Next("see `slipway doctor` on the control planes, and run the same command again")
}
