package handedit

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"slipway/internal/layout"
	"slipway/internal/patch"
)

// Kubelet compares a node's config.yaml with its renderings, of which the first is the one to come.
func Kubelet(l layout.Layout, file []byte, renderings [][]byte) (Edits, error) {
	var all []settings
	for _, content := range append([][]byte{file}, renderings...) {
		var document tree
		if err := yaml.Unmarshal(content, &document); err != nil {
			return Edits{}, fmt.Errorf("not a KubeletConfiguration: %w", err)
		}
		leaves := settings{}
		leaves.add(document)
		all = append(all, leaves)
	}
	var edits Edits
	keep := tree{}
	for _, e := range unexplained(all[0], all[1:], func(have, want setting) bool {
		// Releases differ in which unset fields they spell out.
		return have.value == nil && unset(want.value) || meaning(l, have) == meaning(l, want)
	}) {
		edits.Changes = append(edits.Changes, e.describe(e.have.key(), e.have.path[0] != "staticPodURLHeader"))
		put(keep, e.have.path, e.have.value)
	}
	if len(keep) == 0 {
		return edits, nil
	}
	text, err := yaml.Marshal(keep)
	edits.Patches = map[string]string{patch.KubeletConfiguration + "-kept+merge.yaml": string(text)}
	edits.WholePatches = edits.Patches
	return edits, err
}

func unset(value any) bool {
	return value == nil || value == "0s" || value == "0" || reflect.ValueOf(value).IsZero()
}

// meaning is the same for two spellings of a duration, or of a path on Windows.
func meaning(l layout.Layout, s setting) string {
	text, isText := s.value.(string)
	if !isText {
		return s.text()
	}
	if duration, err := time.ParseDuration(text); err == nil {
		text = duration.String()
	}
	if l.Windows() {
		text = strings.ToLower(strings.ReplaceAll(text, `\`, "/"))
	}
	return setting{value: text}.text()
}
