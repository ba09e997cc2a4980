package rekey

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/finding"
	"slipway/internal/fleet/service"
	"slipway/internal/kube"
)

const (
	// annotationRotation on a pod template restarts its pods once for a stage, however often that is repeated.
	annotationRotation = "slipway/rotation"
	rolloutTimeout     = 10 * time.Minute
)

// workload is a Deployment or a DaemonSet.
type workload struct {
	service.Controller
	path kube.Path
}

func (w workload) runs(pod corev1.Pod) bool {
	return pod.Namespace == w.Namespace && labels.SelectorFromSet(w.Spec.Template.Labels).Matches(labels.Set(pod.Labels))
}

// rolls is false for a workload that replaces no pod when its template changes.
func (w workload) rolls() bool {
	return !w.Spec.Paused && w.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
}

// systemWorkloads are those of kube-system, and the pod network wherever it is. They are the ones that slipway restarts.
func systemWorkloads(ctx context.Context, api *kube.Client) (system []workload, err error) {
	for _, collection := range []kube.Path{kube.DaemonSets, kube.Deployments} {
		all, err := kube.FindAll[workload](ctx, api, collection)
		if err != nil {
			return nil, err
		}
		for _, w := range all {
			w.path = collection.In(w.Namespace).Named(w.Name)
			isSystem := w.Namespace == metav1.NamespaceSystem || slices.ContainsFunc(w.Spec.Template.Spec.Volumes, isCNIConfig)
			if isSystem && w.rolls() {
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
	if finding.Ignored(c.Ignored, service.WorkloadsFinding) {
		return nil
	}
	waiting := service.Wait{Restarted: true, Timeout: rolloutTimeout, What: "the system's workloads"}
	var names []string
	for _, w := range system {
		if w.Available() > 0 { // CoreDNS is not, with no pod network
			name := w.Namespace + "/" + w.Name
			names = append(names, name)
			waiting.Workloads = append(waiting.Workloads, service.Workload{Name: name, Path: w.path, Available: w.Available()})
		}
	}
	if len(names) > 0 {
		c.Note("waiting for " + strings.Join(names, ", "))
	}
	return waiting.Run(ctx, c.API)
}
