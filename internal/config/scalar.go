package config

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// shape names what a node is, without its content.
func shape(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a set of keys"
	case yaml.SequenceNode:
		return "a list"
	}
	switch node.ShortTag() {
	case "!!int", "!!float":
		return "the number"
	case "!!bool":
		return "the boolean"
	}
	return "the text"
}

// untyped reads a node for which there is no type.
func untyped(node *yaml.Node) any {
	switch node = resolved(node); node.Kind {
	case yaml.MappingNode:
		values := map[string]any{}
		for _, e := range entries(node) {
			if _, set := values[e.key.Value]; !set || !e.merged {
				values[e.key.Value] = untyped(e.value)
			}
		}
		return values
	case yaml.SequenceNode:
		values := make([]any, len(node.Content))
		for i, child := range node.Content {
			values[i] = untyped(child)
		}
		return values
	}
	var whole int64
	var fraction float64
	switch tag := node.ShortTag(); {
	case tag == "!!null":
		return nil
	case tag == "!!bool":
		return strings.EqualFold(node.Value, "true")
	case tag == "!!int" && node.Decode(&whole) == nil:
		return whole
	case (tag == "!!int" || tag == "!!float") && node.Decode(&fraction) == nil && !math.IsNaN(fraction) && !math.IsInf(fraction, 0):
		if fraction == math.Trunc(fraction) && math.Abs(fraction) < 1<<53 {
			return int64(fraction)
		}
		return fraction
	}
	return node.Value
}

// generic returns a Go value as JSON values.
func generic(value any) any {
	var result any
	data, _ := json.Marshal(value) // only config types get here, and they all encode
	_ = kjson.Unmarshal(data, &result)
	return result
}

func zeroOf(schema reflect.Type) any { return generic(reflect.New(schema).Interface()) }

func (d *decoder) scalar(node *yaml.Node, schema reflect.Type, path string) any {
	value := untyped(node)
	target := reflect.New(schema).Elem()
	switch {
	case schema.Kind() == reflect.String:
		if _, ok := value.(string); ok {
			return value
		}
		if node.Kind == yaml.ScalarNode && (strings.HasSuffix(path, "kubernetesVersion") || path == "kubeadmVersion" || within(path, "upgradePath.versions")) {
			return d.refuse(node, path, "a version", "write all three numbers, as in v"+node.Value+".0")
		}
		if node.Kind == yaml.ScalarNode {
			return d.refuse(node, path, "text", "put it in quotes")
		}
		return d.refuse(node, path, "text", "write one value in quotes, with commas between its parts if it has several")
	case schema.Kind() == reflect.Bool:
		// Decode also takes yes, no, on and off, as Kubernetes does.
		var flag bool
		if node.Style == 0 && node.Decode(&flag) == nil {
			return flag
		}
		return d.refuse(node, path, "true or false", "write true or false, without quotes")
	case target.CanFloat():
		if convert(value, target.Addr().Interface()) == nil {
			return value
		}
		return d.refuse(node, path, "a number", "write the number without quotes")
	case target.CanInt() || target.CanUint():
		if convert(value, target.Addr().Interface()) == nil {
			return value
		}
		return d.refuse(node, path, "a whole number that fits "+schema.Kind().String(), "write the number without quotes or a unit")
	}
	return value
}

// quickToParse refuses the long numbers and exponents on which the parser of quantities spends minutes.
func quickToParse(value string) bool {
	const longest, longestExponent = 40, 3
	_, exponent, _ := strings.Cut(strings.ToLower(value), "e")
	return len(value) <= longest && len(exponent) <= longestExponent
}

// parsed reads a duration, a time or a quantity, and returns it as Kubernetes spells it.
func (d *decoder) parsed(node *yaml.Node, schema reflect.Type, path string) any {
	target := reflect.New(schema).Interface()
	if node.Kind == yaml.ScalarNode && quickToParse(node.Value) && convert(untyped(node), target) == nil {
		return generic(target)
	}
	switch {
	case schema == reflect.TypeFor[metav1.Time]():
		return d.refuse(node, path, "a time", "write it as in 2030-01-31T12:00:00Z")
	case strings.Contains(schema.Name(), "Duration"):
		return d.refuse(node, path, "a duration", "write it as in 30s, 5m or 8760h; the largest unit is the hour")
	}
	return d.refuse(node, path, "a quantity", "write it as in 250m, 512Mi or 2Gi")
}
