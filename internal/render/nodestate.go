package render

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsControlPlane reports whether init or join has marked the node as one.
func IsControlPlane(node corev1.Node) bool {
	return metav1.HasLabel(node.ObjectMeta, LabelControlPlane)
}

// Readiness is a node's Ready condition. It has no status until the node has reported.
func Readiness(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{Message: "it has not reported yet"}
}

// IsReady reports whether the node last said that it can run pods.
func IsReady(node *corev1.Node) bool { return Readiness(node).Status == corev1.ConditionTrue }

// AnnotationCordoned tells a fleet's cordon, which its next run lifts, from an operator's, which stays.
const AnnotationCordoned = "slipway/cordoned"
