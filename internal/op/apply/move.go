package apply

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

// planPeerURL corrects the address that a lone member has in etcd's own list, which no flag changes.
// Without it all seems well until a second control plane joins.
func (a *pass) planPeerURL(ctx context.Context, v plan.View) ([]plan.Change, error) {
	local, err := etcd.ReadLocal(v.ReadFile, a.wanted.Layout)
	if err != nil || local == nil || a.wanted.ExternalEtcd() {
		return nil, err
	}
	client, err := etcd.ForNode(ctx, v.ReadFile, a.wanted, nil)
	if err != nil {
		return nil, err
	}
	settled := func(members etcd.Members) bool {
		return len(members) != 1 || slices.Equal(members[0].PeerURLs, local.PeerURLs)
	}
	// A dry run finds nobody at the new address yet.
	if members, err := client.Members(ctx); settled(members) && (err == nil || !a.readdresses()) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "set the etcd member's peer URL to " + strings.Join(local.PeerURLs, ", "), Do: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, a.wanted.Timeouts.EtcdAPICall.Duration)
		defer cancel()
		members, err := client.AwaitMembers(ctx)
		if err != nil || settled(members) {
			return err
		}
		return client.SetPeerURLs(ctx, members[0].ID, local.PeerURLs)
	}}}, nil
}

const nodeAddressPatience = 30 * time.Second

// waitNodeAddress only warns: the control plane works at its new address whatever the Node says.
func (a *pass) waitNodeAddress(ctx context.Context, v plan.View) error {
	if !a.nodeHasOldAddress() {
		return nil
	}
	address := a.wanted.Endpoint.AdvertiseAddress
	err := wait.Until(ctx, nodeAddressPatience, func(ctx context.Context) error {
		node, err := kube.Read[corev1.Node](ctx, v, kube.Nodes.Named(a.wanted.Node.Name))
		if err == nil && (node == nil || !hasAddress(*node, address)) {
			return errors.New("its kubelet reports another address")
		}
		return err
	})
	if err == nil {
		v.Notef("the Node %s has the address %s", a.wanted.Node.Name, address)
	} else if ctx.Err() == nil {
		v.Warn(finding.Warnf("NodeAddress", "the Node %s does not have the address %s", a.wanted.Node.Name, address).Quoting(err.Error()).
			Next("set node-ip in nodeRegistration.kubeletExtraArgs, and apply the file again"))
	}
	return ctx.Err()
}
