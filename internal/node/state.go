package node

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/plan"
)

// StateVersion is that of the format.
const StateVersion = 1

// State is what the cluster does not store about a node. It exists once init or join has finished.
type State struct {
	Version int `json:"version"`
	// Node is without the cluster-wide kubelet flags, which follow the cluster.
	Node       config.NodeRegistrationOptions `json:"node"`
	PatchesDir string                         `json:"patchesDir,omitempty"`
	Patches    []patch.File                   `json:"patches,omitempty"`
	// NoClusterKubeletArgs records that this node opted out of the cluster-wide kubelet flags.
	NoClusterKubeletArgs bool `json:"noClusterKubeletArgs,omitempty"`
	// Asked has a hash of each part of what the node was built from, to recognise the same command again.
	Asked Fingerprint `json:"asked"`
	// Rendered has the hash of each manifest and of the kubelet's config and flags as slipway last wrote them.
	Rendered        map[string]string `json:"rendered,omitempty"`
	FormerAddresses []string          `json:"formerAddresses,omitempty"`
	// Inherited is set on a node that has joined kubelets which another tool set up.
	Inherited *config.Inherited `json:"inherited,omitempty"`
	// TokenID names the bootstrap token that init made. Its secret is only in the cluster.
	TokenID string `json:"tokenID,omitempty"`
}

// StatePath is where the State lies.
func StatePath(l layout.Layout) string { return l.StateDir() + "/node.json" }

// The marker lies in the kubelet's folder, which either tool's reset empties.
// Without it, the state describes a node that no longer exists.
func stateMarker(l layout.Layout) string { return l.KubeletDir() + "/.slipway" }

// LoadState returns nil on a node that slipway has not finished, or that was reset since.
func LoadState(l layout.Layout) (*State, error) {
	for _, needed := range []string{stateMarker(l), l.Kubeconfig(layout.KubeletConf)} {
		if _, err := os.Stat(needed); err != nil {
			return nil, nil
		}
	}
	content, err := os.ReadFile(StatePath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var state State
	if err := json.Unmarshal(content, &state); err != nil || state.Version != StateVersion {
		return nil, finding.Errorf("", "the node's state in %s is damaged, or from a newer slipway", StatePath(l)).
			Next("use the slipway that wrote it; or move the file away, and name this node's patches again from now on")
	}
	return &state, nil
}

// Plan stores the state, and in it the hashes of the files that this operation rendered.
func (s State) Plan(v plan.View, l layout.Layout) ([]plan.Change, error) {
	s.Version, s.Rendered = StateVersion, renderedHashes(v, l, s.Rendered)
	content, err := json.MarshalIndent(s, "", "  ")
	return []plan.Change{
		plan.File{Path: stateMarker(l), Content: []byte("slipway keeps this node's state in " + StatePath(l) + "\n"), Mode: 0o644},
		plan.File{Path: StatePath(l), Content: content, Mode: 0o600, DirMode: 0o700, Secret: true},
	}, err
}

// RenderedFiles are the files that a change of the Spec writes anew.
func RenderedFiles(l layout.Layout) []string {
	var paths []string
	for _, component := range layout.StaticPods() {
		paths = append(paths, l.Manifest(component))
	}
	return append(paths, l.KubeletConfig())
}

// renderedHashes brings a State's hashes up to date with what this operation wrote.
func renderedHashes(v plan.View, l layout.Layout, known map[string]string) map[string]string {
	hashes := map[string]string{}
	maps.Copy(hashes, known)
	for _, path := range append(RenderedFiles(l), l.KubeletFlags()) {
		if content, err := v.ReadFile(path); err == nil && v.Wrote(path) {
			hashes[path] = Hash(content)
		}
	}
	return hashes
}
