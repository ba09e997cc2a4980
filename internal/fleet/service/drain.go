// Package service takes a node out of service and puts it back, through the API.
package service

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/render"
)

const (
	unmanagedFinding = "UnmanagedPod"
	emptyDirFinding  = "EmptyDirData"
)

// Node is one of a cluster's.
type Node struct {
	API  *kube.Client
	Name string
	// ControlPlane names a node whose controller manager tells which lease to watch.
	ControlPlane string
	// Timeout is how long pods get to leave, and workloads to become available again.
	Timeout time.Duration
	// DeletesEmptyDirs lets pods go that have emptyDir volumes.
	DeletesEmptyDirs bool
	// DNSTurn is shared by nodes that are drained at once, so that each does not count on the other's DNS pod.
	DNSTurn *sync.Mutex
	// Ignored names the checks that are passed over.
	Ignored []string
	Note    func(string)
}

func (n Node) edit(ctx context.Context, change func(*corev1.Node)) error {
	return kube.Update(ctx, n.API, kube.Nodes.Named(n.Name), change)
}

func (n Node) mustLeave(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := kube.FindAll[corev1.Pod](ctx, n.API, kube.Pods.Where("spec.nodeName="+n.Name))
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !kube.LeavesInADrain(pod) }), err
}

func podName(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// losses refuses to evict what nothing would start again, and pods whose data would go with them.
func (n Node) losses(pods []corev1.Pod) finding.List {
	var unmanaged, withData []string
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if metav1.GetControllerOf(&pod) == nil && !isReleased(pod) {
			unmanaged = append(unmanaged, podName(pod))
		}
		if slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.EmptyDir != nil }) {
			withData = append(withData, podName(pod))
		}
	}
	var found finding.List
	if len(unmanaged) > 0 {
		refusal := finding.Errorf(unmanagedFinding, "a drain would end pods that no controller starts again: %s", strings.Join(unmanaged, ", ")).
			Next("delete or move them, or let them go with --ignore-preflight-errors=%s", unmanagedFinding)
		found = finding.List{refusal}.Ignoring(n.Ignored)
	}
	if len(withData) > 0 && !n.DeletesEmptyDirs {
		refusal := finding.Errorf(emptyDirFinding, "a drain would delete the emptyDir data of these pods: %s", strings.Join(withData, ", ")).
			Next("move them yourself; or, if they can do without that data, set `rollout.deleteEmptyDirData: true` in the Fleet")
		found = append(found, refusal)
	}
	return found
}

// CheckDrain finds what would stop a drain, and changes nothing.
func (n Node) CheckDrain(ctx context.Context) finding.List {
	pods, err := n.mustLeave(ctx)
	if err != nil {
		return finding.From(err)
	}
	return n.losses(pods)
}

// Cordon keeps new pods off the node. It reports false for a node that the operator had cordoned, which is never uncordoned.
func (n Node) Cordon(ctx context.Context) (ours bool, err error) {
	err = n.edit(ctx, func(node *corev1.Node) {
		MarkCordoned(node)
		ours = node.Annotations[render.AnnotationCordoned] != ""
	})
	return ours, err
}

// Uncordon undoes Cordon, and what an unfinished Drain has done to a DNS pod.
func (n Node) Uncordon(ctx context.Context) error {
	if err := n.takeBackDNS(ctx); err != nil {
		return err
	}
	return n.edit(ctx, MarkUncordoned)
}

// Drain moves the pods off a node that is cordoned.
func (n Node) Drain(ctx context.Context) error {
	pods, err := n.mustLeave(ctx)
	if err != nil {
		return err
	}
	if err := n.losses(pods).Err(); err != nil {
		return err
	}
	if len(pods) > 0 && !finding.Ignored(n.Ignored, controllersFinding) {
		if err := n.awaitControllers(ctx, controllersTimeout); err != nil {
			return err
		}
	}
	moving, err := workloadsOf(ctx, n.API, pods)
	if err != nil {
		return err
	}
	if err := n.edit(ctx, func(node *corev1.Node) { noteEvicted(node, moving) }); err != nil {
		return err
	}
	return n.evict(ctx, pods)
}

// MarkCordoned changes a Node in memory, unless the operator has cordoned it.
func MarkCordoned(node *corev1.Node) {
	if !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, render.AnnotationCordoned, "true")
	}
}

// MarkUncordoned undoes MarkCordoned.
func MarkUncordoned(node *corev1.Node) {
	if node.Annotations[render.AnnotationCordoned] != "" {
		node.Spec.Unschedulable = false
		delete(node.Annotations, render.AnnotationCordoned)
	}
}
