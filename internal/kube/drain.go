package kube

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LeavesInADrain is false for a pod that belongs to its node, and for one that has ended.
func LeavesInADrain(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	ofNode := metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) || owner != nil && owner.Kind == "DaemonSet"
	return !ofNode && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}
