package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	unmanagedFinding = "UnmanagedPod"
	evictionPause    = 500 * time.Millisecond
)

// nodeName is that of the Node that a step drains.
func (s *state) nodeName(h *host) string {
	if h.absent() {
		if node, _ := s.remains(h); node != nil {
			return node.Name
		}
	}
	return h.facts.Name
}

// mustLeave lists a node's pods but for those that belong to the node itself, and those that have ended.
func mustLeave(ctx context.Context, api *kube.Client, node string) ([]corev1.Pod, error) {
	pods, err := list[corev1.Pod](ctx, api, kube.Pods.Where("spec.nodeName="+node))
	return filter(pods, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return !metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) && (owner == nil || owner.Kind != "DaemonSet") &&
			pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
	}), err
}

func podName(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// unmanaged refuses to evict what nothing would start again.
func unmanaged(pods []corev1.Pod) finding.List {
	var names []string
	for _, pod := range pods {
		if metav1.GetControllerOf(&pod) == nil && pod.DeletionTimestamp == nil {
			names = append(names, podName(pod))
		}
	}
	if names == nil {
		return nil
	}
	return finding.List{finding.Errorf(unmanagedFinding, "a drain would end pods that no controller starts again: %s", strings.Join(names, ", ")).
		Next("delete or move them, or let them go with --ignore-preflight-errors=%s", unmanagedFinding)}
}

// checkDrains finds before the first change what would stop a drain half way through the fleet.
func (r *run) checkDrains(ctx context.Context, plan Plan) (found finding.List) {
	var checked []*host
	for _, step := range plan.Steps() {
		if !step.drains || slices.Contains(checked, step.host) {
			continue
		}
		checked = append(checked, step.host)
		pods, err := mustLeave(ctx, r.cluster.api, r.nodeName(step.host))
		if err != nil {
			return finding.From(err)
		}
		for _, f := range unmanaged(pods) {
			found = append(found, about(f, step.host))
		}
	}
	return found
}

// drain puts a node that it could not empty back in service: nothing else was done to it.
func drain(ctx context.Context, e *execution, step Step) error {
	api, name := e.cluster.api, e.nodeName(step.host)
	if err := editNode(ctx, api, name, func(node *corev1.Node) {
		if cordon(node); node.Annotations[render.AnnotationCordoned] != "" {
			e.outOfService.Store(name, true)
		}
	}); err != nil {
		return err
	}
	pods, err := mustLeave(ctx, api, name)
	if err == nil {
		err = unmanaged(pods).Ignoring(e.Ignored).Err()
	}
	if err == nil && len(pods) > 0 && !finding.Ignored(e.Ignored, controllersFinding) {
		err = e.cluster.awaitControllers(ctx, controllersPatience)
	}
	var moving []workload
	if err == nil {
		moving, err = workloadsOf(ctx, api, pods)
	}
	if err == nil {
		err = editNode(ctx, api, name, func(node *corev1.Node) { noteEvicted(node, moving) })
	}
	if err == nil {
		err = evict(ctx, api, name, pods, e.fleet.Rollout.DrainTimeout.Duration, func(text string) { e.note(step, text) })
	}
	if err != nil && ctx.Err() == nil && !e.cordoned(step.host) {
		return errors.Join(err, returnToService(ctx, e, step))
	}
	return err
}

func returnToService(ctx context.Context, e *execution, step Step) error {
	name := e.nodeName(step.host)
	if err := editNode(ctx, e.cluster.api, name, uncordon); err != nil {
		return err
	}
	e.outOfService.Delete(name)
	return nil
}

func (e *execution) leftCordoned() finding.List {
	var names []string
	for name := range e.outOfService.Range {
		names = append(names, name.(string))
	}
	if slices.Sort(names); names == nil {
		return nil
	}
	return finding.List{check.LeftCordoned(names)}
}

func cordon(node *corev1.Node) {
	if !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, render.AnnotationCordoned, "true")
	}
}

func uncordon(node *corev1.Node) {
	if node.Annotations[render.AnnotationCordoned] != "" {
		node.Spec.Unschedulable = false
		delete(node.Annotations, render.AnnotationCordoned)
	}
}

// evict asks through the API that honours disruption budgets, until these pods are gone.
func evict(ctx context.Context, api *kube.Client, node string, pods []corev1.Pod, timeout time.Duration, note func(string)) error {
	reasons, notBefore := map[string]string{}, map[types.UID]time.Time{}
	for deadline := time.Now().Add(timeout); len(pods) > 0; {
		if time.Now().After(deadline) {
			stuck := finding.Errorf("Drain", "%d pod(s) have not left within %s", len(pods), timeout).
				Next("give their workloads more replicas or room elsewhere, loosen their disruption budgets, or raise rollout.drainTimeout; then run the same command again")
			for _, name := range slices.Sorted(maps.Keys(reasons)) {
				if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return podName(pod) == name }) {
					stuck = stuck.Quoting(name + ": " + reasons[name])
				}
			}
			return stuck
		}
		for _, pod := range filter(pods, func(pod corev1.Pod) bool { return !time.Now().Before(notBefore[pod.UID]) }) {
			reason, pause := evictOne(ctx, api, pod)
			if notBefore[pod.UID] = time.Now().Add(pause); reason != reasons[podName(pod)] {
				reasons[podName(pod)] = reason
				note(podName(pod) + ": " + reason)
			}
		}
		if err := wait.Sleep(ctx, evictionPause); err != nil {
			return err
		}
		now, err := mustLeave(ctx, api, node)
		if err != nil {
			return err
		}
		// A pod that tolerates the cordon comes back, and would be chased for ever.
		pods = filter(now, func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pods, func(asked corev1.Pod) bool { return asked.UID == pod.UID })
		})
	}
	return nil
}

// evictOne says why the pod is still there, and how long the API server wants to be left alone about it.
func evictOne(ctx context.Context, api *kube.Client, pod corev1.Pod) (reason string, pause time.Duration) {
	const leaving = "it is evicted, and shutting down"
	if pod.DeletionTimestamp != nil {
		return leaving, 0
	}
	_, err := kube.Create(ctx, api, kube.Pods.In(pod.Namespace).Named(pod.Name)+"/eviction", &policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	})
	if err == nil || apierrors.IsNotFound(err) {
		return leaving, 0
	}
	pause = kube.RetryAfter(err)
	if cause, found := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); found {
		return cause.Message, pause
	}
	return err.Error(), pause
}
