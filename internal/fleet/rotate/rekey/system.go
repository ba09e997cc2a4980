package rekey

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	// annotationRotation on a pod template restarts its pods once for a stage, however often that is repeated.
	annotationRotation = "slipway/rotation"
	rolloutTimeout     = 10 * time.Minute
	workloadsCheck     = "Workloads"
)

// workload is a Deployment or a DaemonSet.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Selector *metav1.LabelSelector  `json:"selector"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration     int64 `json:"observedGeneration"`
		Replicas               int32 `json:"replicas"`
		UpdatedReplicas        int32 `json:"updatedReplicas"`
		AvailableReplicas      int32 `json:"availableReplicas"`
		DesiredNumberScheduled int32 `json:"desiredNumberScheduled"`
		UpdatedNumberScheduled int32 `json:"updatedNumberScheduled"`
		NumberAvailable        int32 `json:"numberAvailable"`
	} `json:"status"`

	path kube.Path
}

func (w workload) available() int32 { return w.Status.AvailableReplicas + w.Status.NumberAvailable }

func (w workload) runs(pod corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(w.Spec.Selector)
	return err == nil && pod.Namespace == w.Namespace && selector.Matches(labels.Set(pod.Labels))
}

// systemWorkloads are those of kube-system, and the pod network wherever it is.
func systemWorkloads(ctx context.Context, api *kube.Client) (system []workload, err error) {
	for _, collection := range []kube.Path{kube.DaemonSets, kube.Deployments} {
		all, err := kube.FindAll[workload](ctx, api, collection)
		if err != nil {
			return nil, err
		}
		for _, w := range all {
			w.path = collection.In(w.Namespace).Named(w.Name)
			if w.Namespace == metav1.NamespaceSystem || slices.ContainsFunc(w.Spec.Template.Spec.Volumes, isCNIConfig) {
				system = append(system, w)
			}
		}
	}
	return system, nil
}

func isCNIConfig(volume corev1.Volume) bool {
	return volume.HostPath != nil && strings.HasSuffix(strings.TrimSuffix(volume.HostPath.Path, "/"), "/cni/net.d")
}

// RestartSystem rolls the system's workloads, each by its own strategy, and waits until they are as available as they were.
func (c Cluster) RestartSystem(ctx context.Context) error {
	return c.restart(ctx, fmt.Sprintf("%s-%d", c.Keys.ID, c.Stage))
}

// RestartSystemFor is RestartSystem once more, for the sake of a node that joined late.
func (c Cluster) RestartSystemFor(ctx context.Context, node string) error {
	return c.restart(ctx, c.Keys.ID+"-"+node)
}

func (c Cluster) restart(ctx context.Context, occasion string) error {
	system, err := systemWorkloads(ctx, c.API)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, annotationRotation, occasion)
	for _, w := range system {
		err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error { return c.API.Patch(ctx, w.path, types.MergePatchType, patch) })
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot restart %s/%s: %w", w.Namespace, w.Name, err)
		}
	}
	for _, w := range system {
		if w.available() == 0 || finding.Ignored(c.Ignored, workloadsCheck) { // such as CoreDNS with no pod network
			continue
		}
		c.Note("waiting for " + w.Namespace + "/" + w.Name)
		if err := wait.Until(ctx, rolloutTimeout, func(ctx context.Context) error { return c.rolled(ctx, w) }); err != nil {
			return cmp.Or[error](ctx.Err(), finding.Errorf(workloadsCheck, "%s/%s has not come back from its restart", w.Namespace, w.Name).Quoting(err.Error()).
				Next("see `kubectl describe` of its pods, and run the same command again; to go on without it, add --ignore-preflight-errors=%s", workloadsCheck))
		}
	}
	return nil
}

func (c Cluster) rolled(ctx context.Context, before workload) error {
	now, err := kube.Get[workload](ctx, c.API, before.path)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	all, updated := now.Status.Replicas+now.Status.DesiredNumberScheduled, now.Status.UpdatedReplicas+now.Status.UpdatedNumberScheduled
	if now.Status.ObservedGeneration < now.Generation || updated < all || now.available() < min(before.available(), all) {
		return fmt.Errorf("%d of its %d pods are new, and %d are available", updated, all, now.available())
	}
	return nil
}
