// Package config reads, defaults and validates kubeadm's configuration. It does no I/O.
package config

import "slipway/internal/finding"

// The names of this package's findings.
const (
	Invalid    = "Config"
	UnknownKey = "ConfigUnknownKey"
)

// kubeadm's defaults.
const (
	DefaultBindPort        = 6443
	DefaultImageRepository = "registry.k8s.io"
	DefaultServiceSubnet   = "10.96.0.0/12"
	DefaultDNSDomain       = "cluster.local"
)

// File holds a config file's documents as written, nil when absent.
type File struct {
	Name               string
	Init               *InitConfiguration
	Cluster            *ClusterConfiguration
	Join               *JoinConfiguration
	Reset              *ResetConfiguration
	Upgrade            *UpgradeConfiguration
	Kubelet, KubeProxy Document
	Settings           *Settings
}

func pending() finding.List { return finding.List{finding.Errorf(Invalid, "not written yet")} }

// Load reads a file.
func Load(name string, data []byte) (*File, finding.List) { return &File{}, pending() }

// Place takes paths such as "networking.podSubnet", "apiServer.extraArgs[event-ttl]", "apiServer.certSANs[0]", "featureGates[Name]".
func (f *File) Place(kind, path string) string { return "" }

// InitSpec resolves the first node.
func (f *File) InitSpec(Facts) (*Spec, finding.List) { return nil, pending() }

// JoinConfig resolves a join before discovery.
func (f *File) JoinConfig(Facts) (JoinConfiguration, finding.List) {
	return JoinConfiguration{}, pending()
}

// JoinSpec resolves a joining node.
func (f *File) JoinSpec(Facts, Stored) (*Spec, finding.List) { return nil, pending() }

// StoredSpec resolves a node of an existing cluster. endpoint is nil on a worker.
func StoredSpec(facts Facts, stored Stored, node NodeRegistrationOptions, endpoint *APIEndpoint) (*Spec, finding.List) {
	return nil, pending()
}

// ResetConfig resolves a reset.
func (f *File) ResetConfig(Facts) (ResetConfiguration, finding.List) {
	return ResetConfiguration{}, pending()
}

// UpgradeConfig resolves an upgrade.
func (f *File) UpgradeConfig(Facts) (UpgradeConfiguration, finding.List) {
	return UpgradeConfiguration{}, pending()
}
