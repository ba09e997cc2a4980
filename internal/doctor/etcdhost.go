package doctor

import (
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
)

// ofEtcdHost are the areas of a host that runs only etcd. It has no pod network, no Node and no way to the API.
func (n Node) ofEtcdHost() []examination {
	return slices.Concat(n.ofMachine(), ofFirewall(), []examination{
		n.program(layout.Etcd),
		{"etcd cluster", n.etcdCluster},
		{"slipway's services", timer.Failed},
	})
}

// refuseAPIAreas keeps a check that was asked for from being passed over.
func (n Node) refuseAPIAreas() error {
	if !n.Spec.EtcdHost || n.NetworkImage == "" && len(n.Manifests) == 0 {
		return nil
	}
	return finding.Errorf("", "--network and --manifests need the API, which an etcd host does not use").Next("run this on a control plane")
}

// ownMember reports an etcd host that the others no longer count, or never did.
func (n Node) ownMember(health etcd.Health) finding.List {
	if staticpod.OwnMember(plan.Disk(), n.Spec.Layout, health).ID != 0 {
		return nil
	}
	return finding.List{finding.Errorf("EtcdMemberDown", "etcd has no member on this host").Next("run `slipway apply` with the fleet's file")}
}
