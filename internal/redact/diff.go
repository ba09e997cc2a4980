package redact

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/usertext"
)

// Diff is the unified diff of two texts without their secrets. Every diff that slipway prints is made here.
func (r *Redactor) Diff(oldName, newName, old, next string, contextLines int) string {
	r.MeetText(old)
	r.MeetText(next)
	diff, _ := udiff.ToUnified(oldName, newName, old, udiff.Lines(old, next), contextLines) // it fails only on edits of another text
	return r.Scrub(diff)
}

// MeetText meets the secrets of each YAML document in a text, and of those that one holds as text, as a ConfigMap does.
func (r *Redactor) MeetText(text string) {
	for _, part := range usertext.Split(text) {
		var document any
		_ = yaml.Unmarshal([]byte(part), &document) // text that is no YAML has no fields
		if _, isText := document.(string); !isText {
			r.meetValue("", document)
		}
	}
}

func (r *Redactor) meetValue(field string, value any) {
	switch value := value.(type) {
	case string:
		if name, setting, isFlag := strings.Cut(value, "="); isFlag && secretFlag(name) {
			r.Meet(setting)
		} else if slices.Contains([]string{"staticPodURLHeader", "secret", "password", "token", "client-key-data"}, field) {
			r.Meet(value)
		} else if strings.Contains(value, "\n") || strings.HasPrefix(value, "{") {
			r.MeetText(value)
		}
	case []any:
		for _, item := range value {
			r.meetValue(field, item)
		}
	case map[string]any:
		name, _ := value["name"].(string)
		setting, _ := value["value"].(string)
		switch {
		case field == "httpHeaders", (field == "env" || field == "extraEnvs") && !harmlessVariable.MatchString(name):
			r.Meet(setting)
		case strings.HasSuffix(field, "Args"):
			r.StripKubeletFlag(config.Arg{Name: name, Value: setting})
		}
		for key, inner := range value {
			if field == "staticPodURLHeader" {
				key = field
			}
			r.meetValue(key, inner)
		}
	}
}

// MeetSpec meets the secrets in a node's settings.
func (r *Redactor) MeetSpec(spec *config.Spec) {
	text, _ := json.Marshal(map[string]any{"cluster": spec.Cluster, "node": spec.Node, "settings": spec.Settings, "kubelet": spec.Kubelet}) // a config always encodes
	r.MeetText(string(text))
	for _, patch := range spec.Facts.Patches {
		r.MeetText(string(patch.Data))
	}
}
