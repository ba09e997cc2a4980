package service

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	controllersFinding = "Lease"
	// A leader that was restarted with its node is followed after about 17 seconds.
	controllersTimeout = time.Minute
)

// awaitControllers waits until one controller manager is seen to renew its lease. Without one, an evicted pod
// is not replaced, and its Service still sends it requests when it has ended.
func (n Node) awaitControllers(ctx context.Context, timeout time.Duration) error {
	var seen *coordinationv1.Lease
	err := wait.Until(ctx, timeout, func(ctx context.Context) error {
		pod, err := kube.Find[corev1.Pod](ctx, n.API, kube.Pods.System().Named(layout.ControllerManager+"-"+n.ControlPlane))
		if err != nil {
			return err
		}
		place, elected := render.LeaseOf(layout.ControllerManager, pod)
		if !elected {
			return nil
		}
		now, err := kube.Get[coordinationv1.Lease](ctx, n.API, kube.Leases.In(place.Namespace).Named(place.Name))
		if err != nil {
			return err
		}
		// A new leader's first write does not count: it has yet to start its controllers.
		renewed := seen != nil && seen.ResourceVersion != now.ResourceVersion
		if renewed && equality.Semantic.DeepEqual(seen.Spec.HolderIdentity, now.Spec.HolderIdentity) {
			return nil
		}
		seen = now
		return errors.New("the lease " + place.Name + " is not being renewed")
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(controllersFinding, "no controller manager is at work, so the node was not drained: nothing would replace its pods").
		Quoting(err.Error()).
		Next("see `slipway doctor` on the control planes, and run the same command again; to drain all the same, add --ignore-preflight-errors=%s",
			controllersFinding)
}
