package workloads

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"slipway/internal/fleet/survey/surveytest"
)

func TestManifestsAreReadBeforeAnyHostIsDialled(t *testing.T) {
	dir := t.TempDir()
	const objects = `apiVersion: v1
kind: List
items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}, {apiVersion: v1, kind: Namespace, metadata: {name: b}}]
---
# nothing
---
kind: Nameless
`
	if err := os.WriteFile(filepath.Join(dir, "m.yaml"), []byte(objects), 0o600); err != nil {
		t.Fatal(err)
	}
	fleet := surveytest.Bare("c1").Fleet
	fleet.File.Name, fleet.Manifests = filepath.Join(dir, "fleet.yaml"), []string{"m.yaml", "missing.yaml"}
	manifests, found := Read(fleet)
	if len(found) != 2 || !strings.Contains(found[0].Summary, "missing.yaml") || !strings.HasSuffix(found[1].SetBy, "m.yaml:7") {
		t.Errorf("got %#v", found)
	}
	if len(manifests) != 3 || nameOf(manifests[0].Object) != "Namespace b" {
		t.Errorf("got %v", manifests)
	}
}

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
		unrelated  = parse("{kind: ConfigMap, metadata: {name: things}}")

		invalid   = apierrors.NewInvalid(schema.GroupKind{}, "one", nil)
		missing   = apierrors.NewNotFound(schema.GroupResource{}, "things")
		forbidden = apierrors.NewForbidden(schema.GroupResource{}, "one", errors.New("by policy"))
	)
	for name, c := range map[string]struct {
		refusal           error
		earlier           *unstructured.Unstructured
		upgrading, passes bool
	}{
		"invalid":                       {invalid, namespace, true, false},
		"invalid by an old definition":  {invalid, definition, false, true},
		"in no namespace":               {missing, unrelated, false, false},
		"in a namespace that is coming": {missing, namespace, false, true},
		"forbidden":                     {forbidden, unrelated, false, false},
		"forbidden by what changes":     {forbidden, namespace, false, true},
		"of no kind":                    {errUnknownKind, nil, false, false},
		"of the next version's kind":    {errUnknownKind, nil, true, true},
	} {
		var earlier []*unstructured.Unstructured
		if c.earlier != nil {
			earlier = append(earlier, c.earlier)
		}
		if got := mayPassLater(thing, c.refusal, earlier, c.upgrading); got != c.passes {
			t.Errorf("%s: it may pass later: %t", name, got)
		}
	}
}
