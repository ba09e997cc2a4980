package agent

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/node"
	"slipway/internal/node/address"
	"slipway/internal/node/files"
	"slipway/internal/op/apply"
)

// Config is the fleet's file as one host gets it.
type Config struct {
	// The file goes as it was written, so that findings have its lines.
	FileName string
	FileText []byte
	// Origins is for a file that was merged from several.
	Origins map[int]config.Origin
	Host    config.FleetHost
	// Cluster and Settings stand in for the file's documents where they are set.
	Cluster  *config.ClusterConfiguration
	Settings *config.Settings
	// Families are the cluster's IP families. Those of Cluster win over them.
	Families []config.Family
	// DropsFamily takes the second address out of the kubelet's node-ip, unless the file names it.
	DropsFamily bool
	// Reported is the first address that the host's Node has. It is empty without a Node.
	Reported string
	// EtcdPlace is nil where etcd stays where it is.
	EtcdPlace *config.EtcdPlace
	// PodRangeChange is nil where the stored note stays.
	PodRangeChange *config.PodRangeChange
	// Move is nil unless the plan changes addresses.
	Move *address.Move
	// Files are the host's share of the fleet's. KeepFiles leaves those on the host alone, for a run that has no fleet's file.
	Files     files.Set
	KeepFiles bool
	Edits     apply.EditPolicy
	// DeleteEmptyDirData is for a node that is not drained.
	DeleteEmptyDirData bool
}

// file is the fleet's file with what the operator's side has worked out. That side has reported its mistakes.
func (c Config) file() *config.File {
	file, _ := config.Load(c.FileName, c.FileText)
	file.Origins = c.Origins
	if file.Settings != nil { // that is status, which only the operator's side reads from the cluster
		file.Settings.Reached = nil
	}
	file.Cluster = cmp.Or(c.Cluster, file.Cluster)
	file.Settings = cmp.Or(c.Settings, file.Settings)
	file.EtcdPlace = c.EtcdPlace
	file.PodRangeChange = c.PodRangeChange
	return file
}

// ownSpec describes this node under the cluster's stored config.
func ownSpec(ctx context.Context, e env, stored config.Stored) (node.Local, *config.Spec, error) {
	local, err := node.ReadLocal(ctx, e.Program)
	if err != nil {
		return local, nil, err
	}
	spec, err := local.Spec(stored)
	return local, spec, err
}

// newNode describes this host for an init or a join, and gives its files.
func (c Config) newNode(file *config.File, ignored []string) (config.NodeDocument, files.Set, error) {
	document := file.RoleDocument(c.Host.Role)
	own := &document.Registration
	own.Name, own.Taints, own.KubeletExtraArgs = c.Host.Name, c.Host.Taints, c.newKubeletArgs()
	own.IgnorePreflightErrors = slices.Concat(own.IgnorePreflightErrors, ignored)
	document.Endpoint = cmp.Or(document.Endpoint, &config.APIEndpoint{})
	document.Endpoint.AdvertiseAddress = c.address()
	set, err := c.nodeFiles(file, &document, "")
	return document, set, err
}

// runningNode describes this host for an apply: what the file does not say stays. Taints go through the API.
func (c Config) runningNode(file *config.File, local node.Local) config.NodeDocument {
	document := file.RoleDocument(c.Host.Role)
	own := &document.Registration
	own.Taints, own.KubeletExtraArgs = nil, c.runningKubeletArgs(local.State.Node.KubeletExtraArgs)
	document.Endpoint = cmp.Or(document.Endpoint, &config.APIEndpoint{})
	document.Endpoint.AdvertiseAddress = c.Host.FirstIP()
	return document
}

func asInit(document config.NodeDocument) *config.InitConfiguration {
	return &config.InitConfiguration{
		NodeRegistration: document.Registration, LocalAPIEndpoint: *document.Endpoint, Patches: document.Patches, Timeouts: document.Timeouts,
	}
}

func asJoin(document config.NodeDocument) *config.JoinConfiguration {
	return &config.JoinConfiguration{NodeRegistration: document.Registration, Patches: document.Patches, Timeouts: document.Timeouts}
}
