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

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/kube"
	"slipway/internal/redact"
)

// Differences are the manifests whose objects a plan creates or changes.
type Differences []difference

type difference struct {
	check.Manifest
	needed verb
	// diff is empty for an object that is new or only taken over. overwritten has the values of a Secret, which the diff hides.
	diff, overwritten string
}

// Changes has a line of the plan for each.
func (all Differences) Changes() (changes []engine.Change) {
	for _, d := range all {
		changes = append(changes, engine.Change{Text: d.needed.describe(d.Object), Diff: d.diff, Subject: NameOf(d.Object), Basis: d.overwritten})
	}
	return changes
}

// Manifests lists them.
func (all Differences) Manifests() (manifests Manifests) {
	for _, d := range all {
		manifests = append(manifests, d.Manifest)
	}
	return manifests
}

// Where keeps some of them.
func (all Differences) Where(keep func(check.Manifest) bool) Differences {
	return slices.DeleteFunc(slices.Clone(all), func(d difference) bool { return !keep(d.Manifest) })
}

// Altered leaves out the objects that would only be taken over.
func (all Differences) Altered() Manifests {
	return slices.DeleteFunc(slices.Clone(all), func(d difference) bool { return d.needed == takeOver }).Manifests()
}

// Preview has the server try each manifest. api is nil while there is no cluster.
// coming are the other objects that the plan brings, and upgrading says that the cluster gets a new version first.
func (m Manifests) Preview(ctx context.Context, api *kube.Client, coming Manifests, upgrading bool) (Differences, finding.List) {
	a := newApplier(api)
	manifests, found := a.distinct(ctx, m)
	secrets := redact.New()
	m.MeetSecrets(secrets)
	var live, next *unstructured.Unstructured
	a.compared = func(before, after *unstructured.Unstructured) {
		live, next = withoutBookkeeping(before), withoutBookkeeping(after)
	}
	var differences Differences
	var refusals []refusal
	for _, manifest := range manifests {
		live, next = nil, nil
		needed, err := create, error(nil)
		if api != nil {
			needed, err = a.apply(ctx, manifest.Object, true)
		}
		if ctx.Err() != nil {
			return nil, finding.From(ctx.Err())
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
		d := difference{Manifest: manifest, needed: needed}
		if live != nil && needed == change {
			d.overwritten = Manifests{{Object: live}}.MeetSecrets(secrets)
			d.diff = Diff(secrets, live, next)
		}
		differences = append(differences, d)
	}
	var changed []*unstructured.Unstructured
	for _, manifest := range slices.Concat(coming, differences.Manifests()) {
		changed = append(changed, manifest.Object)
	}
	for _, r := range refusals {
		if !mayPassLater(r.Object, r.cause, changed, upgrading) {
			found = append(found, r.finding())
		}
	}
	return differences, found
}

// withoutBookkeeping also drops kubectl's copy of the last manifest, which has a Secret's values in it.
func withoutBookkeeping(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	dropExported(object)
	delete(object.Object, "status")
	nullEmptyLists(object.Object)
	return object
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
		case defines(other, object), mayGiveAddress(other, object, refusal):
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
