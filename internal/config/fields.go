package config

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Field is one setting of a Document that is no mapping.
type Field struct {
	Path []string `json:"path"`
	// Value is JSON. It is empty for a field that is not set.
	Value string `json:"value,omitempty"`
}

// Key is the field's name in a Document's Meaning.
func (f Field) Key() string { return strings.Join(f.Path, ".") }

// Fields lists the settings as they are written, in order. A null is listed with no value.
func (d Document) Fields() []Field {
	var fields []Field
	for _, name := range slices.Sorted(maps.Keys(d)) {
		inner, isMapping := d[name].(map[string]any)
		if !isMapping {
			fields = append(fields, d.Field(name))
		}
		for _, field := range Document(inner).Fields() {
			fields = append(fields, Field{Path: append([]string{name}, field.Path...), Value: field.Value})
		}
	}
	return fields
}

// Field is the setting at a path.
func (d Document) Field(path ...string) Field {
	value, set := d.Get(path...)
	if !set {
		return Field{Path: path}
	}
	text, _ := json.Marshal(value) // a Document holds only JSON's values
	return Field{Path: path, Value: string(text)}
}

// WithField returns the document with a field set or unset. A mapping goes with its last field,
// since to the kubelet an empty one is not the default.
func (d Document) WithField(field Field) Document {
	var value any
	if utiljson.Unmarshal([]byte(field.Value), &value) == nil {
		return d.With(value, field.Path...)
	}
	if _, set := d.Get(field.Path...); !set {
		return d
	}
	result, name := maps.Clone(d), field.Path[0]
	delete(result, name)
	if inner, isMapping := d[name].(map[string]any); isMapping && len(field.Path) > 1 {
		if rest := Document(inner).WithField(Field{Path: field.Path[1:]}); len(rest) > 0 {
			result[name] = map[string]any(rest)
		}
	}
	return result
}

// Inherited is what a node's kubelet has from kubelets that another tool set up, and that the cluster's config does not describe.
type Inherited struct {
	Fields []InheritedField `json:"fields,omitempty"`
	// Flags give way to those of the same name in the config.
	Flags []Arg `json:"flags,omitempty"`
	// OwnAddress reports kubelets that listen only on their node's address. At turns it into a field.
	OwnAddress bool `json:"ownAddress,omitempty"`
}

// InheritedField holds while the cluster's config means Over for it. So a later change of that config wins.
type InheritedField struct {
	Field
	Over string `json:"over,omitempty"`
}

// At is the inheritance of the node with this address.
func (i *Inherited) At(address string) *Inherited {
	if i == nil || !i.OwnAddress {
		return i
	}
	own := InheritedField{Field: Document{"address": address}.Field("address")}
	return &Inherited{Fields: append(slices.Clone(i.Fields), own), Flags: i.Flags}
}

// Under adds the fields to the cluster's document.
func (i *Inherited) Under(cluster Document) Document {
	if i == nil {
		return cluster
	}
	meaning := cluster.Meaning()
	for _, field := range i.Fields {
		if meaning[field.Key()] == field.Over {
			cluster = cluster.WithField(field.Field)
		}
	}
	return cluster
}
