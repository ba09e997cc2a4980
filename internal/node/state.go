package node

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/plan"
)

const stateVersion = 1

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
	Asked fingerprint `json:"asked"`
	// Rendered has the hash of each manifest and of the kubelet's config and flags as slipway last wrote them.
	Rendered map[string]string `json:"rendered,omitempty"`
	// TokenID names the bootstrap token that init made. Its secret is only in the cluster.
	TokenID string `json:"tokenID,omitempty"`
}

func statePath(l layout.Layout) string { return l.StateDir() + "/node.json" }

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
	content, err := os.ReadFile(statePath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var state State
	if err := json.Unmarshal(content, &state); err != nil || state.Version != stateVersion {
		return nil, finding.Errorf("", "the node's state in %s is damaged, or from a newer slipway", statePath(l)).
			Next("use the slipway that wrote it; or move the file away, and name this node's patches again from now on")
	}
	return &state, nil
}

// plan stores the state, and in it the hashes of the files that this operation rendered.
func (s State) plan(v plan.View, l layout.Layout) ([]plan.Change, error) {
	s.Version, s.Rendered = stateVersion, renderedHashes(v, l, s.Rendered)
	content, err := json.MarshalIndent(s, "", "  ")
	return []plan.Change{
		plan.File{Path: stateMarker(l), Content: []byte("slipway keeps this node's state in " + statePath(l) + "\n"), Mode: 0o644},
		plan.File{Path: statePath(l), Content: content, Mode: 0o600, DirMode: 0o700, Secret: true},
	}, err
}

// fingerprint maps the parts of an input, named as operators know them, to their hashes.
type fingerprint map[string]string

func hashOf[T any](part T) string {
	content, _ := json.Marshal(part) // configuration always encodes
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// nodeFingerprint covers what init and join share. Options that leave no trace on the node are left out.
func nodeFingerprint(node config.NodeRegistrationOptions, endpoint config.APIEndpoint, patches []patch.File) fingerprint {
	node.IgnorePreflightErrors, node.ImagePullPolicy, node.ImagePullSerial = nil, "", nil
	return fingerprint{"nodeRegistration": hashOf(node), "localAPIEndpoint": hashOf(endpoint), "patches": hashOf(patches)}
}

func initFingerprint(spec *config.Spec) fingerprint {
	parts := nodeFingerprint(spec.Node, spec.Endpoint, spec.Facts.Patches)
	parts[config.ClusterKind] = hashOf(spec.Cluster)
	parts[config.KubeletKind] = hashOf(spec.Kubelet)
	parts[config.KubeProxyKind] = hashOf(spec.KubeProxy)
	parts[config.SettingsKind] = hashOf(spec.Settings)
	return parts
}

// skippedPart is in a fingerprint because a run that skips less has work to do.
const skippedPart = "skipped phases"

func (f fingerprint) skipping(phases []string) fingerprint {
	work := slices.DeleteFunc(slices.Sorted(slices.Values(phases)), func(phase string) bool {
		return phase == phasePreflight || phase == phaseShowJoinCommand
	})
	f[skippedPart] = hashOf(append([]string{}, work...))
	return f
}

// differences names the parts of f that the node was not built with.
func (f fingerprint) differences(built fingerprint) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(part string) bool { return f[part] == built[part] })
}
