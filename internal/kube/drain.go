package kube

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelTestPod marks the short-lived pods with which slipway proves a cluster, and their namespace.
const LabelTestPod = "slipway/network-test"

// LeavesInADrain is false for a pod that belongs to its node, and for one that has ended.
// It is false for a test pod too, so that those of a run that was killed stop no drain.
func LeavesInADrain(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	ofNode := metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) || owner != nil && owner.Kind == "DaemonSet"
	isTest := metav1.HasLabel(pod.ObjectMeta, LabelTestPod)
	return !ofNode && !isTest && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}
