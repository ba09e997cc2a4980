package rejoin

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/kube"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/objects"
	"slipway/internal/node/ready"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planKubeletRestart follows the API server's start. A kubelet registers its Node only once after it starts,
// and one that has failed to reach the API for a while waits long between its tries.
func (r *run) planKubeletRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return kubelet.PlanRestart(ctx, v, r.spec, true)
}

func (r *run) waitRegistered(ctx context.Context, v plan.View) error {
	watcher := r.watcher(v)
	if err := watcher.Kubelet(ctx); err != nil {
		return err
	}
	return ready.Registered(ctx, watcher, r.api)
}

func (r *run) planSocket(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return objects.PlanSocketAnnotation(ctx, v, r.spec)
}

// planMark is for a Node that was deleted and has registered again. One that stayed keeps the taints that the operator gave it.
func (r *run) planMark(ctx context.Context, v plan.View) ([]plan.Change, error) {
	own, err := kube.Read[corev1.Node](ctx, v, kube.Nodes.Named(r.spec.Node.Name))
	if err != nil || own != nil && render.IsControlPlane(*own) {
		return nil, err
	}
	return objects.PlanControlPlaneMark(ctx, v, r.spec)
}
