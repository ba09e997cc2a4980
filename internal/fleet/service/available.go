package service

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

// WorkloadsFinding can be ignored, which skips the wait.
const WorkloadsFinding = "Workloads"

// explainTimeout bounds the look at the pods after a wait has failed.
const explainTimeout = 10 * time.Second

// Workload names a Controller, and how many of its pods were available before it was disturbed.
type Workload struct {
	Name      string    `json:"name"`
	Path      kube.Path `json:"path"`
	Available int32     `json:"available"`
}

// Controller is what Deployments, DaemonSets, ReplicaSets, StatefulSets and ReplicationControllers have in common.
// A DaemonSet has its own names for the counts, so one of each pair is zero.
type Controller struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas       int32                  `json:"replicas"`
		Template       corev1.PodTemplateSpec `json:"template"`
		Paused         bool                   `json:"paused"`
		UpdateStrategy struct {
			Type appsv1.DaemonSetUpdateStrategyType `json:"type"`
		} `json:"updateStrategy"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration     int64 `json:"observedGeneration"`
		Replicas               int32 `json:"replicas"`
		DesiredNumberScheduled int32 `json:"desiredNumberScheduled"`
		UpdatedReplicas        int32 `json:"updatedReplicas"`
		UpdatedNumberScheduled int32 `json:"updatedNumberScheduled"`
		AvailableReplicas      int32 `json:"availableReplicas"`
		NumberAvailable        int32 `json:"numberAvailable"`
	} `json:"status"`
}

// Available counts the pods that are.
func (c Controller) Available() int32 { return c.Status.AvailableReplicas + c.Status.NumberAvailable }

// Wait is the one wait for workloads to be as available as they were.
type Wait struct {
	Workloads []Workload
	// Restarted also waits until every pod is of the newest template.
	Restarted bool
	Timeout   time.Duration
	// What names the workloads in the error.
	What string
}

// Run passes over a workload that has been deleted.
func (w Wait) Run(ctx context.Context, api *kube.Client) error {
	err := wait.Until(ctx, w.Timeout, func(ctx context.Context) error {
		var problems []error
		for _, workload := range w.Workloads {
			problems = append(problems, w.check(ctx, api, workload))
		}
		return errors.Join(problems...)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	evidence := strings.Split(err.Error(), "\n")
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	for _, workload := range w.Workloads {
		if w.check(ctx, api, workload) != nil {
			evidence = append(evidence, unreadyPods(ctx, api, workload)...)
		}
	}
	return finding.Errorf(WorkloadsFinding, "%s are not available again after %s, so the rollout has stopped", w.What, w.Timeout).
		Quoting(evidence...).
		Next("see `kubectl describe` of their pods, and run the same command again; to go on without them, add --ignore-preflight-errors=%s",
			WorkloadsFinding)
}

func (w Wait) check(ctx context.Context, api *kube.Client, before Workload) error {
	now, err := kube.Get[Controller](ctx, api, before.Path)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	status := now.Status
	all := status.Replicas + status.DesiredNumberScheduled
	updated := status.UpdatedReplicas + status.UpdatedNumberScheduled
	if w.Restarted && (status.ObservedGeneration < now.Generation || updated < all) {
		return fmt.Errorf("%s has restarted %d of its %d pods", before.Name, updated, all)
	}
	wanted := now.Spec.Replicas + status.DesiredNumberScheduled // it may have been scaled down meanwhile
	if now.Available() < min(before.Available, wanted) {
		return fmt.Errorf("%s has %d available, and had %d", before.Name, now.Available(), before.Available)
	}
	return nil
}
