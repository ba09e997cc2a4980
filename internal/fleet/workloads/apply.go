package workloads

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

// kindTimeout is how long the API server gets to serve a kind whose definition was just applied.
const kindTimeout = 30 * time.Second

func refused(manifest check.Manifest, err error) finding.Finding {
	return finding.Errorf(manifestFinding, "the cluster does not take the %s", nameOf(manifest.Object)).Quoting(err.Error()).At(manifest.Place).
		Next("correct it, and run the same command again")
}

// Preview has the server try each manifest, and gives the step that applies them. That is empty if nothing differs.
// api is nil while there is no cluster. upgrading says that the cluster gets a new version first.
func (m Manifests) Preview(ctx context.Context, api *kube.Client, upgrading bool) (engine.Step, finding.List) {
	step := engine.NewStep("manifests", "apply the manifests").Doing(engine.Call(m.apply))
	a := newApplier(api)
	var changed []*unstructured.Unstructured
	var found finding.List
	for _, manifest := range m {
		change, err := "create", error(nil)
		if api != nil {
			change, err = a.apply(ctx, manifest.Object, true)
		}
		if ctx.Err() != nil {
			return engine.Step{}, finding.From(ctx.Err())
		}
		if err != nil && !mayPassLater(manifest.Object, err, changed, upgrading) {
			found = append(found, refused(manifest, err))
		}
		switch {
		case errors.Is(err, errUnknownKind):
			change = "create"
		case err != nil && change == "":
			change = "change"
		case change == "":
			continue
		}
		changed = append(changed, manifest.Object)
		step.Changes = append(step.Changes, engine.Change{Text: change + " the " + nameOf(manifest.Object)})
	}
	if step.Changes == nil {
		return engine.Step{}, found
	}
	return step, found
}

// admissionKinds are those whose objects decide whether the server admits others.
var admissionKinds = []string{
	"Namespace", "ServiceAccount", "PriorityClass", "RuntimeClass", "ResourceQuota", "LimitRange",
	"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration",
}

// mayPassLater reports a refusal that the plan itself can lift, through the new version or an object that is applied earlier.
func mayPassLater(object *unstructured.Unstructured, refusal error, earlier []*unstructured.Unstructured, upgrading bool) bool {
	if errors.Is(refusal, errUnknownKind) { // a controller that is installed earlier may define the kind
		return upgrading || len(earlier) > 0
	}
	return slices.ContainsFunc(earlier, func(other *unstructured.Unstructured) bool {
		switch {
		case defines(other, object):
			return true
		case apierrors.IsNotFound(refusal):
			return other.GetKind() == "Namespace" && other.GetName() == object.GetNamespace()
		}
		return apierrors.IsForbidden(refusal) && slices.Contains(admissionKinds, other.GetKind())
	})
}

// defines reports the CustomResourceDefinition of an object's kind.
func defines(definition, object *unstructured.Unstructured) bool {
	group, _, _ := unstructured.NestedString(definition.Object, "spec", "group") // other kinds have neither
	kind, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "kind")
	return definition.GetKind() == "CustomResourceDefinition" && group == object.GroupVersionKind().Group && kind == object.GetKind()
}

func (m Manifests) apply(ctx context.Context, r *engine.Run, step engine.Step) error {
	if err := m.Record(ctx, r.API()); err != nil { // first, so that no object is ever unlisted
		return err
	}
	a := newApplier(r.API())
	for _, manifest := range m {
		change, err := a.apply(ctx, manifest.Object, false)
		if errors.Is(err, errUnknownKind) {
			_ = wait.Until(ctx, kindTimeout, func(ctx context.Context) error { // the next try reports it
				_, err := a.pathOf(ctx, manifest.Object)
				return err
			})
			change, err = a.apply(ctx, manifest.Object, false)
		}
		if err != nil {
			return refused(manifest, err)
		}
		if change != "" {
			r.Note(step, change+" the "+nameOf(manifest.Object))
		}
	}
	return nil
}
