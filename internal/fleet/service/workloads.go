package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	workloadsFinding = "Workloads"
	// annotationEvicted lists on a Node what its drain has moved, so that the run after an interrupted one waits for it too.
	annotationEvicted = "slipway/evicted"
	evictedVersion    = 1
)

type evicted struct {
	Version   int        `json:"version"`
	Workloads []workload `json:"workloads"`
}

// workload is a controller that keeps a number of pods, and how many were available before a drain.
type workload struct {
	Name      string    `json:"name"`
	Path      kube.Path `json:"path"`
	Available int32     `json:"available"`
}

// scalable is what Deployments, ReplicaSets, StatefulSets and ReplicationControllers have in common.
type scalable struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int32 `json:"replicas"`
	} `json:"spec"`
	Status struct {
		AvailableReplicas int32 `json:"availableReplicas"`
	} `json:"status"`
}

func evictedFrom(node *corev1.Node) []workload {
	var record evicted
	if node == nil || json.Unmarshal([]byte(node.Annotations[annotationEvicted]), &record) != nil || record.Version != evictedVersion {
		return nil
	}
	return record.Workloads
}

// Evacuated names the workloads that left a node, and were not yet seen to be available again. The node may be nil.
func Evacuated(node *corev1.Node) []string {
	var names []string
	for _, w := range evictedFrom(node) {
		names = append(names, w.Name)
	}
	return names
}

// noteEvicted keeps the counts of an earlier drain, which are from before any harm.
func noteEvicted(node *corev1.Node, more []workload) {
	all := evictedFrom(node)
	for _, w := range more {
		if !slices.ContainsFunc(all, func(other workload) bool { return other.Path == w.Path }) {
			all = append(all, w)
		}
	}
	if len(all) > 0 {
		record, _ := json.Marshal(evicted{evictedVersion, all}) // it always encodes
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationEvicted, string(record))
	}
}

// workloadsOf follows each pod up to its topmost controller that has replicas.
func workloadsOf(ctx context.Context, api *kube.Client, pods []corev1.Pod) (all []workload, err error) {
	seen := map[types.UID]bool{}
	for _, pod := range pods {
		var top workload
		for owner := metav1.GetControllerOf(&pod); owner != nil && !seen[owner.UID] && hasReplicas(owner); {
			seen[owner.UID] = true
			path := kube.Collection(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)).In(pod.Namespace).Named(owner.Name)
			controller, err := kube.Find[scalable](ctx, api, path)
			if err != nil {
				return nil, err
			} else if controller == nil {
				break
			}
			top = workload{owner.Kind + " " + pod.Namespace + "/" + owner.Name, path, controller.Status.AvailableReplicas}
			owner = metav1.GetControllerOf(controller)
			if owner != nil && seen[owner.UID] {
				top = workload{}
			}
		}
		if top.Available > 0 {
			all = append(all, top)
		}
	}
	return all, nil
}

func hasReplicas(owner *metav1.OwnerReference) bool {
	return owner.APIVersion == "apps/v1" && owner.Kind != "DaemonSet" || owner.APIVersion == "v1" && owner.Kind == "ReplicationController"
}

// AwaitWorkloads holds a rollout until what left the node is as available as it was.
func (n Node) AwaitWorkloads(ctx context.Context) error {
	node, err := kube.Find[corev1.Node](ctx, n.API, kube.Nodes.Named(n.Name))
	if err != nil || node == nil || node.Annotations[annotationEvicted] == "" {
		return err
	}
	if !finding.Ignored(n.Ignored, workloadsFinding) {
		n.Note("waiting until the workloads that left it are available")
		err := wait.Until(ctx, n.Timeout, func(ctx context.Context) error { return shortfall(ctx, n.API, evictedFrom(node)) })
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			return finding.Errorf(workloadsFinding, "workloads that left this node are not available again after %s, so the rollout has stopped", n.Timeout).
				Quoting(strings.Split(err.Error(), "\n")...).
				Next("see `kubectl describe` of their pods, and run the same command again; to go on without them, add --ignore-preflight-errors=%s",
					workloadsFinding)
		}
	}
	return n.edit(ctx, func(node *corev1.Node) { delete(node.Annotations, annotationEvicted) })
}

func shortfall(ctx context.Context, api *kube.Client, workloads []workload) error {
	var short []error
	for _, w := range workloads {
		now, err := kube.Get[scalable](ctx, api, w.Path)
		switch {
		case apierrors.IsNotFound(err):
		case err != nil:
			return err
		case now.Status.AvailableReplicas < min(w.Available, now.Spec.Replicas): // it may have been scaled down meanwhile
			short = append(short, fmt.Errorf("%s has %d available, and had %d", w.Name, now.Status.AvailableReplicas, w.Available))
		}
	}
	return errors.Join(short...)
}
