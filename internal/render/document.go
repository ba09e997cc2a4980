package render

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
)

// kubeadm spells out these fields even when they are unset. They change nothing for the component,
// but people's JSON patches and sed lines (such as s/strictARP: false/strictARP: true/) need them there.
var (
	//go:embed data/kubelet-unset.yaml
	kubeletUnset string
	//go:embed data/kube-proxy-unset.yaml
	kubeProxyUnset string
)

// spelledOut returns a deep copy of a component's config, over its unset fields.
func spelledOut(doc config.Document, unset string) (map[string]any, error) {
	var base map[string]any
	if err := yaml.Unmarshal([]byte(unset), &base); err != nil {
		return nil, err
	}
	overlay(base, doc.Clone())
	return base, nil
}

func overlay(base, top map[string]any) {
	for key, value := range top {
		below, isMap := base[key].(map[string]any)
		if above, ok := value.(map[string]any); ok && isMap {
			overlay(below, above)
		} else if value != nil {
			base[key] = value
		}
	}
}

// ConfigHash is the value of AnnotationConfigHash. While it matches a ConfigMap's data,
// kubeadm takes the config in it as generated, not written by a user.
func ConfigHash(data map[string]string) string {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(data)) {
		text = append(text, data[key]...)
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(text))
}

func markGenerated(configMap *corev1.ConfigMap) {
	configMap.Annotations = map[string]string{AnnotationConfigHash: ConfigHash(configMap.Data)}
}
