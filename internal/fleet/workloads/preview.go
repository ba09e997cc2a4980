package workloads

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/kube"
)

// Preview has the server try each manifest, and gives the step that applies them. That is empty if nothing differs.
// api is nil while there is no cluster. upgrading says that the cluster gets a new version first.
func (m Manifests) Preview(ctx context.Context, api *kube.Client, upgrading bool) (engine.Step, finding.List) {
	step := engine.NewStep("manifests", "apply the manifests").Doing(engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) error {
		return m.Apply(ctx, r.API(), func(done string) { r.Note(step, done) })
	}))
	a := newApplier(api)
	manifests, found := a.distinct(ctx, m)
	var changed []*unstructured.Unstructured
	var refusals []refusal
	for _, manifest := range manifests {
		needed, err := create, error(nil)
		if api != nil {
			needed, err = a.apply(ctx, manifest.Object, true)
		}
		if ctx.Err() != nil {
			return engine.Step{}, finding.From(ctx.Err())
		}
		if err != nil {
			refusals = append(refusals, refusal{manifest, err})
		}
		switch {
		case errors.Is(err, errUnknownKind):
			needed = create
		case err != nil && needed == unchanged:
			needed = change
		case needed == unchanged:
			continue
		}
		changed = append(changed, manifest.Object)
		step.Changes = append(step.Changes, engine.Change{Text: needed.describe(manifest.Object)})
	}
	for _, r := range refusals {
		if !mayPassLater(r.Object, r.cause, changed, upgrading) {
			found = append(found, r.finding())
		}
	}
	if step.Changes == nil {
		return engine.Step{}, found
	}
	return step, found
}

// mayPassLater reports a refusal that the plan itself can lift, through the new version or another object that it changes.
func mayPassLater(object *unstructured.Unstructured, refusal error, changed []*unstructured.Unstructured, upgrading bool) bool {
	unknown := errors.Is(refusal, errUnknownKind)
	if unknown && upgrading {
		return true
	}
	return slices.ContainsFunc(changed, func(other *unstructured.Unstructured) bool {
		switch {
		case other == object:
			return false
		case defines(other, object):
			return true
		case unknown:
			return mayDefine(other, object)
		case apierrors.IsNotFound(refusal):
			return isNamespaceOf(other, object)
		}
		return apierrors.IsForbidden(refusal) && mayAdmit(other, object, refusal)
	})
}

// defines reports the CustomResourceDefinition of an object's kind.
func defines(definition, object *unstructured.Unstructured) bool {
	group, _, _ := unstructured.NestedString(definition.Object, "spec", "group") // other kinds have neither
	kind, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "kind")
	return definition.GetKind() == "CustomResourceDefinition" && group == object.GroupVersionKind().Group && kind == object.GetKind()
}

// mayDefine reports an object that runs or instructs a controller, which may define the kind. An added kind has a dot in its group.
func mayDefine(other, object *unstructured.Unstructured) bool {
	if !strings.Contains(object.GroupVersionKind().Group, ".") || other.GroupVersionKind() == object.GroupVersionKind() {
		return false
	}
	group := other.GroupVersionKind().Group
	custom := strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
	return custom || group == "apps" || group == "batch" || other.GetKind() == "Pod" || other.GetKind() == "APIService"
}

// mayAdmit reports an object that has a say in whether the server admits another.
func mayAdmit(other, object *unstructured.Unstructured, refusal error) bool {
	switch other.GetKind() {
	case "ServiceAccount", "PriorityClass", "RuntimeClass", "ResourceQuota":
		return strings.Contains(refusal.Error(), other.GetName())
	case "LimitRange", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration":
		return true
	}
	return isNamespaceOf(other, object)
}

func isNamespaceOf(other, object *unstructured.Unstructured) bool {
	return other.GetKind() == "Namespace" && other.GetName() == cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}
