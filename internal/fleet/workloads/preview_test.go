package workloads

import (
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

func TestARefusalStandsUnlessThePlanCanLiftIt(t *testing.T) {
	parse := func(text string) *unstructured.Unstructured {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
			t.Fatal(err)
		}
		return &object
	}
	var (
		thing      = parse("{apiVersion: example.com/v1, kind: Thing, metadata: {name: one, namespace: things}}")
		definition = parse("{kind: CustomResourceDefinition, spec: {group: example.com, names: {kind: Thing}}}")
		namespace  = parse("{kind: Namespace, metadata: {name: things}}")
		elsewhere  = parse("{kind: Namespace, metadata: {name: others}}")
		operator   = parse("{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}}")
		unrelated  = parse("{kind: ConfigMap, metadata: {name: things}}")

		invalid   = apierrors.NewInvalid(schema.GroupKind{}, "one", nil)
		missing   = apierrors.NewNotFound(schema.GroupResource{}, "things")
		forbidden = apierrors.NewForbidden(schema.GroupResource{}, "one", errors.New("by policy"))
	)
	for name, c := range map[string]struct {
		refusal           error
		changed           *unstructured.Unstructured
		upgrading, passes bool
	}{
		"invalid":                        {invalid, namespace, true, false},
		"invalid by an old definition":   {invalid, definition, false, true},
		"in no namespace":                {missing, unrelated, false, false},
		"in a namespace that is coming":  {missing, namespace, false, true},
		"forbidden":                      {forbidden, unrelated, false, false},
		"forbidden by what changes":      {forbidden, namespace, false, true},
		"forbidden in another namespace": {forbidden, elsewhere, false, false},
		"of an operator's kind":          {errUnknownKind, operator, false, true},
		"of a kind that nothing brings":  {errUnknownKind, unrelated, false, false},
		"of no kind":                     {errUnknownKind, nil, false, false},
		"of the next version's kind":     {errUnknownKind, nil, true, true},
	} {
		var changed []*unstructured.Unstructured
		if c.changed != nil {
			changed = append(changed, c.changed)
		}
		if got := mayPassLater(thing, c.refusal, changed, c.upgrading); got != c.passes {
			t.Errorf("%s: it may pass later: %t", name, got)
		}
	}
}
