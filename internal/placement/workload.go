package placement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Workload is anything that makes pods, or a pod.
type Workload struct {
	Kind            schema.GroupKind
	Namespace, Name string
	// Source is the file and line that describe it, and empty for one in the cluster.
	Source string
	// Owner is the controller that made it, such as an operator's resource, if any did.
	Owner *metav1.OwnerReference
	Spec  corev1.PodSpec
	// specPath leads from the object to Spec.
	specPath []string
}

// Kinds lists Kubernetes' own kinds of workload.
func Kinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{
		{Group: "apps", Version: "v1", Kind: "Deployment"},
		{Group: "apps", Version: "v1", Kind: "DaemonSet"},
		{Group: "apps", Version: "v1", Kind: "StatefulSet"},
		{Group: "apps", Version: "v1", Kind: "ReplicaSet"},
		{Group: "batch", Version: "v1", Kind: "CronJob"},
		{Group: "batch", Version: "v1", Kind: "Job"},
		{Version: "v1", Kind: "ReplicationController"},
		{Version: "v1", Kind: "Pod"},
	}
}

func builtIn(kind schema.GroupKind) bool {
	return slices.ContainsFunc(Kinds(), func(known schema.GroupVersionKind) bool { return known.GroupKind() == kind })
}

// In returns the workloads in an object or a list of objects. A custom resource counts when it has a pod template
// in the usual place. What will never be scheduled again is left out, as is what another workload stands for.
func In(object *unstructured.Unstructured) ([]Workload, error) {
	if object.IsList() {
		var all []Workload
		err := object.EachListItem(func(item runtime.Object) error {
			workloads, err := In(item.(*unstructured.Unstructured))
			all = append(all, workloads...)
			return err
		})
		return all, err
	}
	w := Workload{
		Kind: object.GroupVersionKind().GroupKind(), Namespace: object.GetNamespace(), Name: object.GetName(),
		Owner: metav1.GetControllerOf(object), specPath: []string{"spec", "template", "spec"},
	}
	switch w.Kind {
	case schema.GroupKind{Kind: "Pod"}:
		w.specPath = []string{"spec"}
	case schema.GroupKind{Group: "batch", Kind: "CronJob"}:
		w.specPath = []string{"spec", "jobTemplate", "spec", "template", "spec"}
	}
	field, _, _ := unstructured.NestedFieldNoCopy(object.Object, w.specPath...)
	spec, _ := field.(map[string]any)
	if spec == nil || spec["containers"] == nil && !builtIn(w.Kind) || spent(object, w.Owner) {
		return nil, nil
	}
	// Only what decides placement is read, so that a mistake elsewhere hides nothing.
	placing := map[string]any{}
	for _, key := range []string{"nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"} {
		placing[key] = spec[key]
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(placing, &w.Spec); err != nil {
		return nil, fmt.Errorf("%s: %w", w, err)
	}
	return []Workload{w}, nil
}

func spent(object *unstructured.Unstructured, owner *metav1.OwnerReference) bool {
	if owner != nil {
		replicas, counted, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
		if builtIn(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()) || counted && replicas == 0 {
			return true
		}
	}
	_, mirror := object.GetAnnotations()[corev1.MirrorPodAnnotationKey]
	phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
	conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	ended := object.GetKind() == "Job" && slices.ContainsFunc(conditions, func(item any) bool {
		condition, _ := item.(map[string]any)
		return (condition["type"] == "Complete" || condition["type"] == "Failed") && condition["status"] == "True"
	})
	return mirror || ended || object.GetDeletionTimestamp() != nil || phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed)
}

func (w Workload) String() string {
	return w.Kind.Kind + " " + strings.TrimPrefix(w.Namespace+"/"+w.Name, "/")
}
