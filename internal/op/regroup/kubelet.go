package regroup

import (
	"context"
	"net/netip"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// planKubeletConf is for a kubelet that dials an address which its own host has lost. Behind a router nothing answers there,
// and the kubelet would wait out several timeouts before it starts a static pod. At the new address it is at least refused.
func (r *run) planKubeletConf(_ context.Context, v plan.View) ([]plan.Change, error) {
	path := r.spec.Layout.Kubeconfig(layout.KubeletConf)
	kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(path)
	if err != nil || kubeconfig == nil { // an etcd host has none
		return nil, err
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, err
	}
	dialled := config.HostOf(cluster.Server)
	member := etcd.LocalOf(node.Manifest(v, r.spec.Layout, layout.Etcd))
	wasOwn := dialled == r.From || dialled == config.HostOf(member.PeerURLs[0])
	if _, err := netip.ParseAddr(dialled); err != nil || !wasOwn || host.HasAddress(dialled) {
		return nil, nil
	}
	cluster.Server = backup.Move{From: backup.Place{Address: dialled}, To: backup.Place{Address: r.To}}.Addresses(cluster.Server)
	return creds.KubeconfigFile(path, kubeconfig, pki.Kubelet)
}
