// Package handedit finds what someone changed by hand in a rendered file, and words the config that would keep it.
// It does no I/O.
package handedit

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"slipway/internal/config"
)

// Edits are the settings of one file that none of its renderings has.
type Edits struct {
	// Changes has a line for each setting. It names an environment variable without its value.
	Changes []string
	// Cluster is the part of a ClusterConfiguration that keeps flags and host folders, or "".
	Cluster string
	// Extras are the same flags and host folders, as values.
	Extras config.ControlPlaneComponent
	// Patches keep the rest. Each key is a file's name. They are for the screen, and lack the values of environment variables and of secret flags.
	Patches map[string]string
	// WholePatches have those values.
	WholePatches map[string]string
}

// setting is one value, at a path of keys. In a list of named items, the name is the key.
type setting struct {
	path  []string
	value any
}

func (s setting) key() string { return strings.Join(s.path, ".") }

// text is empty for a setting that is absent.
func (s setting) text() string {
	if s.value == nil {
		return ""
	}
	encoded, _ := json.Marshal(s.value) // it was decoded from JSON
	return string(encoded)
}

type settings map[string]setting

func (s settings) set(value any, path ...string) {
	one := setting{slices.Clone(path), value}
	s[one.key()] = one
}

// add takes in every leaf below a value.
func (s settings) add(value any, path ...string) {
	fields, isMap := value.(map[string]any)
	if !isMap {
		s.set(value, path...)
	}
	for name, field := range fields {
		s.add(field, append(slices.Clip(path), name)...)
	}
}

// edit is a setting as the file has it, and as the first rendering does.
type edit struct{ have, want setting }

// unexplained returns the settings on which the file agrees with none of the renderings.
func unexplained(file settings, renderings []settings, same func(have, want setting) bool) []edit {
	all := maps.Clone(renderings[0])
	maps.Copy(all, file)
	var edits []edit
	for _, key := range slices.Sorted(maps.Keys(all)) {
		have := setting{all[key].path, file[key].value}
		if !slices.ContainsFunc(renderings, func(rendering settings) bool { return same(have, rendering[key]) }) {
			edits = append(edits, edit{have, renderings[0][key]})
		}
	}
	return edits
}

func (e edit) describe(name string, withValues bool) string {
	switch {
	case e.have.value == nil:
		return name + " was removed"
	case !withValues && e.want.value == nil:
		return name + " was added"
	case !withValues:
		return name + " was changed"
	case e.want.value == nil:
		return name + " was added: " + e.have.text()
	}
	return name + " is " + e.have.text() + ", not " + e.want.text()
}

// tree is a document under construction.
type tree = map[string]any

func put(into tree, path []string, value any) {
	for _, key := range path[:len(path)-1] {
		below, ok := into[key].(tree)
		if !ok {
			below = tree{}
			into[key] = below
		}
		into = below
	}
	into[path[len(path)-1]] = value
}
