package node

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/identity"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

const etcdHostVersion = 1

// EtcdHost is the record of a host that runs only etcd. Such a host cannot reach the API, so it keeps the config that it was last given.
type EtcdHost struct {
	Version int              `json:"version"`
	Cluster identity.Cluster `json:"cluster"`
	Address string           `json:"address"`
	State   State            `json:"state"`
	Stored  config.Stored    `json:"stored"`
}

// etcdHostPath lies in the kubelet's folder, which either tool's reset empties.
func etcdHostPath(l layout.Layout) string { return l.KubeletDir() + "/.slipway-etcd-host" }

// IsEtcdHost reports a host that has begun to join etcd, and is no node.
func IsEtcdHost(l layout.Layout) bool { return host.Exists(etcdHostPath(l)) }

// ReadEtcdHost gives nil on any other machine.
func ReadEtcdHost(l layout.Layout) (*EtcdHost, error) {
	content, err := os.ReadFile(etcdHostPath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var record EtcdHost
	if err := json.Unmarshal(content, &record); err != nil || record.Version != etcdHostVersion {
		return nil, finding.Errorf("", "%s is damaged, or from a newer slipway", etcdHostPath(l)).
			Next("use the slipway that wrote it; or run `slipway reset` on this host, and apply the fleet's file again")
	}
	return &record, nil
}

// PlanEtcdHost records that the host runs a Spec for a cluster. state is what it had before.
func PlanEtcdHost(v plan.View, spec *config.Spec, cluster identity.Cluster, state State) ([]plan.Change, error) {
	settings, settingsErr := config.Marshal(&spec.Settings)
	kubelet, kubeletErr := config.Marshal(spec.Kubelet)
	state.Version, state.Rendered = StateVersion, renderedHashes(v, spec.Layout, state.Rendered)
	state.Node, state.PatchesDir, state.Patches = spec.Node, spec.PatchesDir, spec.Facts.Patches
	state.Node.IgnorePreflightErrors, state.FormerAddresses = nil, spec.Facts.FormerAddresses
	changes, err := EtcdHost{
		Version: etcdHostVersion,
		Cluster: cluster,
		Address: spec.Endpoint.AdvertiseAddress,
		State:   state,
		Stored:  config.Stored{Cluster: string(spec.StoredCluster()), Kubelet: string(kubelet), Settings: string(settings)},
	}.plan(spec.Layout)
	return changes, errors.Join(settingsErr, kubeletErr, err)
}

// PlanEtcdHostCA notes in the record that the cluster's CA is now the one with this pin.
func PlanEtcdHostCA(l layout.Layout, record EtcdHost, pin string) ([]plan.Change, error) {
	former := slices.Concat(record.Cluster.FormerCAs, record.Cluster.CAs)
	record.Cluster.FormerCAs = slices.DeleteFunc(former, func(other string) bool { return other == pin })
	record.Cluster.CAs = []string{pin}
	return record.plan(l)
}

func (e EtcdHost) plan(l layout.Layout) ([]plan.Change, error) {
	content, err := json.MarshalIndent(e, "", "  ")
	return []plan.Change{plan.File{Path: etcdHostPath(l), Content: content, Mode: 0o600, DirMode: 0o700, Secret: true}}, err
}

// OpenEtcdHost is Open for a host that runs only etcd.
func OpenEtcdHost(ctx context.Context, options Options, operation Operation) (*Node, error) {
	l := host.Layout()
	if !IsEtcdHost(l) {
		return nil, finding.Errorf("", "this machine is not an etcd host").Next("run the same command again, which shows a new plan")
	}
	return openAnchored(ctx, options, operation, l.PKIDir()+"/etcd/ca.crt")
}

// ErrEtcdHost refuses a command that is for nodes.
func ErrEtcdHost() finding.Finding {
	return finding.Errorf("", "this machine is an etcd host, and not a node").Next("change it through the fleet's file, with `slipway apply -f FILE`")
}
