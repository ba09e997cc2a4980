package service

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

const evictionPause = 500 * time.Millisecond

// eviction is the last try at one pod.
type eviction struct {
	// reason says why the pod is still there.
	reason string
	// next is when the API server may be asked about it again.
	next time.Time
	// lastDNS marks a pod that stays because DNS would go down with it.
	lastDNS bool
}

// evict asks through the API that honours disruption budgets, until these pods are gone.
func (n Node) evict(ctx context.Context, pods []corev1.Pod) error {
	tries := map[types.UID]eviction{}
	deadline := time.Now().Add(n.Timeout)
	for len(pods) > 0 {
		if time.Now().After(deadline) {
			return n.stuck(pods, tries)
		}
		for _, pod := range pods {
			last := tries[pod.UID]
			if time.Now().Before(last.next) {
				continue
			}
			tries[pod.UID] = n.evictKeepingDNS(ctx, pod)
			if reason := tries[pod.UID].reason; reason != last.reason {
				n.Note(podName(pod) + ": " + reason)
			}
		}
		if err := wait.Sleep(ctx, evictionPause); err != nil {
			return err
		}
		left, err := n.mustLeave(ctx)
		if err != nil {
			return err
		}
		// A pod that tolerates the cordon comes back, and would be chased for ever.
		pods = slices.DeleteFunc(left, func(pod corev1.Pod) bool {
			_, asked := tries[pod.UID]
			return !asked
		})
	}
	return nil
}

func (n Node) stuck(pods []corev1.Pod, tries map[types.UID]eviction) error {
	var reasons []string
	next := "give their workloads more replicas or room elsewhere, loosen their disruption budgets, or raise rollout.drainTimeout; " +
		"then run the same command again"
	lastDNS := false
	for _, pod := range pods {
		reasons = append(reasons, podName(pod)+": "+tries[pod.UID].reason)
		lastDNS = lastDNS || tries[pod.UID].lastDNS
	}
	if lastDNS {
		next += "; to do without DNS meanwhile, add --ignore-preflight-errors=" + dnsFinding
	}
	slices.Sort(reasons)
	return finding.Errorf("Drain", "%d pod(s) have not left within %s", len(pods), n.Timeout).Quoting(reasons...).Next("%s", next)
}

func evictOne(ctx context.Context, api *kube.Client, pod corev1.Pod) eviction {
	leaving := eviction{reason: "it is evicted, and shutting down"}
	if pod.DeletionTimestamp != nil {
		return leaving
	}
	_, err := kube.Create(ctx, api, kube.Pods.In(pod.Namespace).Named(pod.Name)+"/eviction", &policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	})
	if err == nil || apierrors.IsNotFound(err) {
		return leaving
	}
	refused := eviction{reason: err.Error(), next: time.Now().Add(kube.RetryAfter(err))}
	if cause, found := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); found {
		refused.reason = cause.Message
	}
	return refused
}
