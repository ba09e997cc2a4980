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
	type writers = []metav1.ManagedFieldsEntry
	for _, c := range []struct {
		writers writers
		kept    string
	}{
		{writers{applied, updated("kube-apiserver", "status")}, ""},
		{writers{applied, updated("kubelet", "status")}, ""},
		{writers{applied, updated("kube-controller-manager", "")}, ""},
		{writers{applied, updated("kubelet", "")}, "it is a part of the cluster itself"},
		{writers{applied, updated("slipway", "")}, "it is a part of the cluster itself"},
		{writers{applied, updated("helm", "")}, "helm manages it too"},
		{writers{updated("helm", "")}, "helm has taken it over"},
		{nil, "it may be a part of the cluster itself"},
	} {
		if got := whoElseManages(metav1.ObjectMeta{Namespace: "kube-system", ManagedFields: c.writers}); got != c.kept {
			t.Errorf("%v: got %q, want %q", c.writers, got, c.kept)
		}
	}
}
