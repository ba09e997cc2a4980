package apply

import (
	"strings"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/redact"
	"slipway/internal/render"
)

// Every node and bootstrap token can read the history, so a secret must not stay there once it has left the config.
// A mark stands in its place. A node that is behind still has the secret in its own files, and knows it by the mark.

const markPrefix = "hidden-"

// markOf tells apart the few values that a node has. It is too short to give a secret away.
func markOf(secret string) string {
	const length = 6
	if strings.HasPrefix(secret, markPrefix) && len(secret) == len(markPrefix)+length {
		return secret
	}
	return markPrefix + node.Hash(secret)[:length]
}

// withoutSecrets leaves a config that has none exactly as it is.
func (e earlierConfig) withoutSecrets() earlierConfig {
	hide := func(text string) string {
		document, changed := config.ParseDocument([]byte(text)), false
		redact.ReplaceSettings(document, func(secret string) string {
			changed = changed || markOf(secret) != secret
			return markOf(secret)
		})
		if !changed {
			return text
		}
		hidden, _ := config.Marshal(document) // it was decoded from YAML
		return string(hidden)
	}
	e.Cluster, e.Kubelet = hide(e.Cluster), hide(e.Kubelet)
	return e
}

// withSecrets puts back each secret that is among a node's values.
func (e earlierConfig) withSecrets(byMark map[string]string) config.Stored {
	restore := func(text string) string {
		if !strings.Contains(text, markPrefix) {
			return text
		}
		document := config.ParseDocument([]byte(text))
		replaceStrings(map[string]any(document), byMark)
		restored, _ := config.Marshal(document) // it was decoded from YAML
		return string(restored)
	}
	return config.Stored{Cluster: restore(e.Cluster), Kubelet: restore(e.Kubelet)}
}

func replaceStrings(value any, replacements map[string]string) any {
	switch value := value.(type) {
	case string:
		if replacement, has := replacements[value]; has {
			return replacement
		}
	case []any:
		for i, item := range value {
			value[i] = replaceStrings(item, replacements)
		}
	case map[string]any:
		for key, inner := range value {
			value[key] = replaceStrings(inner, replacements)
		}
	}
	return value
}

// ownValues are the values in the node's files that a config may have given as secrets, by their marks.
func ownValues(v plan.View, l layout.Layout) map[string]string {
	byMark := map[string]string{}
	add := func(value string) string {
		byMark[markOf(value)] = value
		return value
	}
	for _, component := range layout.StaticPods() {
		pod := node.Manifest(v, l, component)
		if pod == nil {
			continue
		}
		for _, flag := range render.Flags(pod) {
			add(flag.Value)
		}
		for _, variable := range render.MainContainer(pod).Env {
			add(variable.Value)
		}
	}
	kubelet, _ := v.ReadFile(l.KubeletConfig()) // a node without one has nothing to explain
	redact.ReplaceSettings(config.ParseDocument(kubelet), add)
	return byMark
}
