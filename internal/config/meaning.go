package config

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
)

// Meaning maps the path of each value in a document, such as "logging.verbosity", to its JSON. It is the same
// for every spelling: "1m" and "60s", or a field that is left out and one that kubeadm fills with its zero.
func (d Document) Meaning() map[string]string {
	var typed any = new(kubelet.KubeletConfiguration)
	if d.String("kind") == KubeProxyKind {
		typed = new(kubeproxy.KubeProxyConfiguration)
	}
	var empty, known Document
	_ = convert(typed, &empty) // an empty config always converts
	settings := leaves(d)
	// What our version of the type does not know, or cannot read, counts as written.
	if convert(d, typed) == nil && convert(typed, &known) == nil {
		maps.Copy(settings, leaves(known))
		dropZeros(settings, leaves(known), leaves(empty))
	}
	delete(settings, "apiVersion")
	delete(settings, "kind")
	return settings
}

// dropZeros keeps a zero only where the type tells it from an absent field, as in failSwapOn: false.
func dropZeros(settings, known, empty map[string]string) {
	for path, value := range settings {
		_, kept := known[path]
		var decoded any
		_ = json.Unmarshal([]byte(value), &decoded) // leaves wrote it
		if value == empty[path] || !kept && (value == "[]" || reflect.ValueOf(decoded).IsZero()) {
			delete(settings, path)
		}
	}
}

func leaves(document map[string]any, path ...string) map[string]string {
	found := map[string]string{}
	for name, value := range document {
		here := append(slices.Clip(path), name)
		if fields, isMap := value.(map[string]any); isMap {
			maps.Copy(found, leaves(fields, here...))
		} else if text, err := json.Marshal(value); err == nil && value != nil {
			found[strings.Join(here, ".")] = string(text)
		}
	}
	return found
}
