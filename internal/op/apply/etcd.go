package apply

import (
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
)

// refuseEtcd refuses what would part the cluster from its data. A fleet may move the API servers, since it moves the members first.
// The rollout then proves that they find the same etcd.
func (c *change) refuseEtcd(v plan.View) finding.List {
	old, next := c.stored, c.shared
	refuse := func(path, from, to, why string) finding.List {
		return finding.List{staticpod.Refusal(path, from, to, why).At(c.file.Place(config.ClusterKind, path))}
	}
	oldOwn, _ := old.OwnDocuments()
	nextOwn, _ := next.OwnDocuments()
	if from, to := oldOwn.Etcd.Local, nextOwn.Etcd.Local; from != nil && to != nil && from.DataDir != to.DataDir {
		return refuse("etcd.local.dataDir", from.DataDir, to.DataDir, staticpod.EtcdEmpty)
	}

	const staysBehind = "the data would not come along"
	takenOver := c.InFleet && (next.HostedEtcd() || !next.ControlPlane || v.Exists(next.Layout.Manifest(layout.Etcd)))
	switch {
	case old.ForeignEtcd() && !next.ForeignEtcd() && !takenOver:
		return refuse("etcd", "external", "local", staysBehind)
	case !old.ForeignEtcd() && next.ForeignEtcd():
		return refuse("etcd", "local", "external", staysBehind)
	case old.HostedEtcd() && !c.InFleet && node.Hash(oldOwn.Etcd) != node.Hash(nextOwn.Etcd):
		refusal := finding.Errorf(staticpod.CannotChange, "etcd runs on hosts of its own, which this command does not reach")
		return finding.List{refusal.At(c.file.Place(config.ClusterKind, "etcd")).Next("change etcd.local in the fleet's file, and apply that")}
	}

	from, to := old.Cluster.Etcd.External, next.Cluster.Etcd.External
	if from == nil || to == nil || c.file.EtcdPlace != nil && next.HostedEtcd() {
		return nil
	}
	if !slices.ContainsFunc(from.Endpoints, func(endpoint string) bool { return slices.Contains(to.Endpoints, endpoint) }) {
		return refuse("etcd.external.endpoints", strings.Join(from.Endpoints, ", "), strings.Join(to.Endpoints, ", "),
			"in one step, nothing shows that it is the same etcd; add the new ones first")
	}
	return nil
}

// lacksMember keeps apply from starting a member: one that has not joined would found an empty cluster.
func (c *change) lacksMember(v plan.View) bool {
	l := c.wanted.Layout
	server := node.Manifest(v, l, layout.APIServer)
	return server != nil && !c.wanted.ExternalEtcd() && !v.Exists(l.Manifest(layout.Etcd)) && etcd.DialsElsewhere(server, nil)
}
