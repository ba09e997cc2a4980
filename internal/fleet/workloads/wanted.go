package workloads

import (
	"context"
	"encoding/base64"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/kube"
)

// wantedOf is a copy of a manifest with only what slipway is to set.
func wantedOf(manifest *unstructured.Unstructured) *unstructured.Unstructured {
	wanted := manifest.DeepCopy()
	dropExported(wanted)
	switch wanted.GroupVersionKind().GroupKind().String() {
	case "Secret":
		encodeStringData(wanted.Object)
	case "ClusterRole.rbac.authorization.k8s.io":
		if wanted.Object["aggregationRule"] != nil { // a controller writes the rules
			delete(wanted.Object, "rules")
		}
	case "APIService.apiregistration.k8s.io":
		dropBlankCA(wanted.Object, "spec")
	case "CustomResourceDefinition.apiextensions.k8s.io":
		dropBlankCA(wanted.Object, "spec", "conversion", "webhook", "clientConfig")
	case "ValidatingWebhookConfiguration.admissionregistration.k8s.io", "MutatingWebhookConfiguration.admissionregistration.k8s.io":
		webhooks, _ := wanted.Object["webhooks"].([]any) // the server refuses any other shape
		for _, webhook := range webhooks {
			fields, _ := webhook.(map[string]any)
			dropBlankCA(fields, "clientConfig")
		}
	}
	return wanted
}

// dropExported removes what `kubectl get` prints of the cluster's own bookkeeping.
func dropExported(object *unstructured.Unstructured) {
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	for _, key := range []string{corev1.LastAppliedConfigAnnotation, "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"} {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", key)
	}
	if annotations, found, _ := unstructured.NestedMap(object.Object, "metadata", "annotations"); found && len(annotations) == 0 {
		object.SetAnnotations(nil)
	}
}

// encodeStringData moves a Secret's plain keys into data. The server would do that too, but it would then
// not know who set them, and never remove one. A value that is no string stays, for the server to refuse.
func encodeStringData(secret map[string]any) {
	plain, _ := secret["stringData"].(map[string]any)
	if len(plain) > 0 && secret["data"] == nil {
		secret["data"] = map[string]any{}
	}
	data, isMap := secret["data"].(map[string]any)
	for key, value := range plain {
		if text, isText := value.(string); isMap && (isText || value == nil) {
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
			delete(plain, key)
		}
	}
	if plain != nil && len(plain) == 0 {
		delete(secret, "stringData")
	}
}

// dropBlankCA removes a caBundle that only holds the place for a controller's. Applying it would break the webhook.
func dropBlankCA(object map[string]any, parent ...string) {
	const newline = "Cg=="
	path := slices.Concat(parent, []string{"caBundle"})
	if bundle, _, _ := unstructured.NestedFieldNoCopy(object, path...); bundle == nil || bundle == "" || bundle == newline {
		unstructured.RemoveNestedField(object, path...)
	}
}

const autoscalers kube.Path = "/apis/autoscaling/v1/horizontalpodautoscalers"

// leaveToAutoscaler removes the replicas from wanted once an autoscaler has set them. Zero stays: that turns the autoscaler off.
func (a applier) leaveToAutoscaler(ctx context.Context, wanted, live *unstructured.Unstructured) error {
	replicas, _, _ := unstructured.NestedInt64(wanted.Object, "spec", "replicas")
	scaled := slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Subresource == "scale" })
	if replicas == 0 || !scaled {
		return nil
	}
	all, err := kube.List[autoscalingv1.HorizontalPodAutoscaler](ctx, a.api, autoscalers.In(live.GetNamespace()))
	for _, autoscaler := range all {
		if target := autoscaler.Spec.ScaleTargetRef; target.Kind == live.GetKind() && target.Name == live.GetName() {
			unstructured.RemoveNestedField(wanted.Object, "spec", "replicas")
		}
	}
	return err
}
