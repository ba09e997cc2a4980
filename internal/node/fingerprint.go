package node

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"slipway/internal/config"
	"slipway/internal/patch"
)

// Fingerprint maps the parts of an input, named as operators know them, to their hashes.
type Fingerprint map[string]string

// Hash sums up a part of a config.
func Hash[T any](part T) string {
	content, _ := json.Marshal(part) // configuration always encodes
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// nodeFingerprint covers what init and join share. Options that leave no trace on the node are left out.
func nodeFingerprint(node config.NodeRegistrationOptions, endpoint config.APIEndpoint, patches []patch.File) Fingerprint {
	node.IgnorePreflightErrors, node.ImagePullPolicy, node.ImagePullSerial = nil, "", nil
	return Fingerprint{"nodeRegistration": Hash(node), "localAPIEndpoint": Hash(endpoint), "patches": Hash(patches)}
}

// InitFingerprint covers what an init is asked.
func InitFingerprint(spec *config.Spec) Fingerprint {
	parts := nodeFingerprint(spec.Node, spec.Endpoint, spec.Facts.Patches)
	parts[config.ClusterKind] = Hash(spec.Cluster)
	parts[config.KubeletKind] = Hash(spec.Kubelet)
	parts[config.KubeProxyKind] = Hash(spec.KubeProxy)
	settings := spec.Settings
	if settings.LoadBalancerImage == spec.MirroredBalancerImage() { // a default, which earlier releases did not store
		settings.LoadBalancerImage = ""
	}
	parts[config.SettingsKind] = Hash(settings)
	return parts
}

// SkippedPart is in a fingerprint because a run that skips less has work to do.
const SkippedPart = "skipped phases"

// Skipping adds the phases that the run leaves out.
func (f Fingerprint) Skipping(phases []string) Fingerprint {
	work := slices.DeleteFunc(slices.Sorted(slices.Values(phases)), func(phase string) bool {
		return phase == Preflight || phase == ShowJoinCommand
	})
	f[SkippedPart] = Hash(append([]string{}, work...))
	return f
}

// Differences names the parts of f that the node was not built with.
func (f Fingerprint) Differences(built Fingerprint) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(part string) bool { return f[part] == built[part] })
}

// JoinFingerprint covers what a join is asked.
func JoinFingerprint(join config.JoinConfiguration, patches []patch.File) Fingerprint {
	var endpoint config.APIEndpoint
	if join.ControlPlane != nil {
		endpoint = join.ControlPlane.LocalAPIEndpoint
	}
	parts := nodeFingerprint(join.NodeRegistration, endpoint, patches)
	// Tokens come and go, and are no part of what was asked.
	if token := join.Discovery.BootstrapToken; token != nil {
		parts["discovery"] = Hash(token.APIServerEndpoint)
	} else {
		parts["discovery"] = Hash(join.Discovery.File)
	}
	return parts
}
