package service

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAnOperatorsCordonStays(t *testing.T) {
	node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}
	MarkCordoned(node)
	MarkUncordoned(node)
	if !node.Spec.Unschedulable {
		t.Error("it was lifted")
	}
}
