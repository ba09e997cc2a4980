package creds

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
)

// Paths say where a command on certificates finds them, and their cluster's config.
type Paths struct {
	// CertDir is empty for the cluster's folder.
	CertDir string
	// Config, if set, has the ClusterConfiguration. Otherwise that is read from the cluster, with Kubeconfig.
	Config, Kubeconfig string
}

// ConfigFields are those that decide what a certificate says. A mistake in another need not stop a renewal.
func ConfigFields() []string {
	return strings.Fields("kubernetesVersion kubeadmVersion clusterName certificatesDir controlPlaneEndpoint localAPIEndpoint " +
		"nodeRegistration.name networking apiServer.certSANs etcd featureGates encryptionAlgorithm " +
		"certificateValidityPeriod caCertificateValidityPeriod")
}

// Inventory takes the file at Config, which is nil without one. It goes by the node's files when the cluster cannot be asked.
func (p Paths) Inventory(ctx context.Context, file *config.File, notef func(format string, args ...any)) (Inventory, error) {
	if file != nil {
		if err := file.Require(config.InitKind, config.ClusterKind); err != nil {
			return Inventory{}, err
		}
		return p.inventoryOf(file), nil
	}
	stored, err := node.StoredCluster(ctx, p.kubeconfig())
	if err != nil {
		notef("Going by this node's files, since the cluster's configuration cannot be read: %v", err)
		stored = &config.File{}
	}
	return p.inventoryOf(stored), nil
}

func (p Paths) inventoryOf(file *config.File) Inventory {
	inventory := NewInventory(file.Cluster, p.CertDir)
	inventory.HostedEtcd = file.Settings != nil && file.Settings.EtcdHosts != nil
	return inventory
}

// OnEtcdHost drops the paths that only a control plane has.
func (p Paths) OnEtcdHost() Paths { return Paths{Config: p.Config} }

func (p Paths) kubeconfig() string {
	return cmp.Or(p.Kubeconfig, host.Layout().Kubeconfig(layout.AdminConf))
}

// Flags gives the paths that are set, for a command line that works from any folder.
func (p Paths) Flags() ([]string, error) {
	var flags []string
	for _, flag := range []struct{ name, path string }{{"cert-dir", p.CertDir}, {"config", p.Config}, {"kubeconfig", p.Kubeconfig}} {
		if flag.path == "" {
			continue
		}
		path, err := filepath.Abs(flag.path)
		if err != nil {
			return nil, err
		}
		flags = append(flags, "--"+flag.name+"="+path)
	}
	return flags, nil
}
