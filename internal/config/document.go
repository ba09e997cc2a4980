package config

import (
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Document is a KubeletConfiguration or KubeProxyConfiguration. It stays generic, so that one
// version's type cannot drop another's fields. Its values are those of JSON, with int64 for whole numbers.
type Document map[string]any

// ParseDocument gives nil for text that is no mapping.
func ParseDocument(text []byte) Document {
	var document map[string]any // only for this type are whole numbers made int64
	if utilyaml.Unmarshal(text, &document) != nil {
		return nil
	}
	return document
}

// Get returns the value at a path of keys. A null counts as absent.
func (d Document) Get(path ...string) (any, bool) {
	value, _, _ := unstructured.NestedFieldNoCopy(d, path...)
	return value, value != nil
}

func typed[T any](d Document, path []string) (T, bool) {
	value, _ := d.Get(path...)
	result, ok := value.(T)
	return result, ok
}

// String returns a text field, or "".
func (d Document) String(path ...string) string {
	value, _ := typed[string](d, path)
	return value
}

// Bool returns a true-or-false field, and whether it is set.
func (d Document) Bool(path ...string) (value, set bool) { return typed[bool](d, path) }

// Int returns a whole-number field, and whether it is set.
func (d Document) Int(path ...string) (int64, bool) { return typed[int64](d, path) }

// Strings returns a list of texts, or nil.
func (d Document) Strings(path ...string) []string {
	values, _, _ := unstructured.NestedStringSlice(d, path...)
	return values
}

// FeatureGates returns the document's featureGates.
func (d Document) FeatureGates() map[string]bool {
	set, _ := typed[map[string]any](d, []string{"featureGates"})
	gates := map[string]bool{}
	for name, value := range set {
		gates[name] = value == true
	}
	return gates
}

// Clone returns a copy that shares nothing.
func (d Document) Clone() Document { return runtime.DeepCopyJSON(d) }

// With returns the document with one value set. The receiver is not changed.
func (d Document) With(value any, path ...string) Document {
	result := Document{}
	maps.Copy(result, d)
	if len(path) > 1 {
		inner, _ := d[path[0]].(map[string]any)
		value = map[string]any(Document(inner).With(value, path[1:]...))
	}
	result[path[0]] = value
	return result
}

// Marshal writes one document as kubeadm does: YAML with sorted keys.
func Marshal(doc any) ([]byte, error) { return yaml.Marshal(doc) }
