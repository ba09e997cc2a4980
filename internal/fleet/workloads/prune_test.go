package workloads

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhatIsPrunedGoesByWhoWroteTheObject(t *testing.T) {
	applied := metav1.ManagedFieldsEntry{Manager: "slipway", Operation: metav1.ManagedFieldsOperationApply}
	updated := func(manager, subresource string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, Subresource: subresource}
	}
	for _, c := range []struct {
		kind    string
		writers []metav1.ManagedFieldsEntry
		kept    string
	}{
		{"PodDisruptionBudget", []metav1.ManagedFieldsEntry{applied, updated("kube-apiserver", "status")}, ""},
		{"Pod", []metav1.ManagedFieldsEntry{applied, updated("kubelet", "status")}, ""},
		{"Node", []metav1.ManagedFieldsEntry{applied, updated("kubelet", "")}, "it is a part of the cluster itself"},
		{"ConfigMap", []metav1.ManagedFieldsEntry{updated("helm", "")}, "someone else has taken it over"},
		{"Namespace", []metav1.ManagedFieldsEntry{applied}, "data would go with it"},
	} {
		object := leftover{ObjectName: ObjectName{Kind: c.kind}, live: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ManagedFields: c.writers}}}
		if got := object.whyKept(); got != c.kept {
			t.Errorf("%s: got %q, want %q", c.kind, got, c.kept)
		}
	}
}
