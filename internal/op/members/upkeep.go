package members

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"slipway/internal/check"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/lock"
	"slipway/internal/node"
)

// Status is etcd with its sizes.
type Status struct {
	Version  int          `json:"version"`
	Members  etcd.Health  `json:"members"`
	Findings finding.List `json:"findings"`
}

const statusVersion = 1

// Status measures the members.
func (c Cluster) Status(ctx context.Context) Status {
	found := slices.Concat(finding.List{}, c.Health.Findings(c.spec.Program), c.client.Strain(ctx, c.Health, c.prefix(), c.spec.Program))
	return Status{statusVersion, c.Health, append(finding.List{}, found.Ignoring([]string{"all"})...)}
}

func (c Cluster) prefix() string { return node.EtcdPrefixOf(c.spec) }

// CanDefragment checks this node's own disk, which must hold a second copy of what is in use.
func (c Cluster) CanDefragment() error {
	local, err := etcd.ReadLocal(os.ReadFile, c.spec.Layout)
	switch {
	case err != nil:
		return err
	case local == nil && c.spec.HostedEtcd():
		return finding.Errorf("", "etcd runs on hosts of its own, whose disks cannot be seen from here").Next("run this on one of them, or with the fleet's file")
	case local == nil:
		return c.errExternal()
	}
	for _, m := range c.Health {
		if own, _ := c.Health.Members().WithPeerURL(local.PeerURLs...); m.ID == own.ID {
			return check.Room(local.DataDir, m.UsedBytes).Err()
		}
	}
	return nil
}

// Defragment ends with an etcd that takes writes, or says why it cannot. Its warnings are of the etcd as it then is.
// It checks this host's disk if that has a member. A fleet has asked each member's host before.
func (c Cluster) Defragment(ctx context.Context, note func(string)) (warnings finding.List, err error) {
	if !c.spec.HostedEtcd() {
		if err := c.CanDefragment(); err != nil {
			return nil, err
		}
	}
	unlock, err := lock.Node(ctx, c.spec.Layout.StateDir())
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := c.client.Defragment(ctx, note); err != nil {
		return nil, err
	}
	if err := c.client.Reopen(ctx); errors.Is(err, etcd.ErrFull) {
		return nil, finding.Errorf(etcd.SpaceFinding, "live objects fill etcd's quota, so it still refuses writes").Quoting(c.client.LargestKinds(ctx, c.prefix())...).
			Next("raise quota-backend-bytes in etcd.local.extraArgs, and apply; then delete what is not needed")
	} else if err != nil {
		return nil, fmt.Errorf("etcd takes no write after its defragmentation: %w", err)
	}
	note("etcd takes writes")
	health, err := c.client.Health(ctx)
	return c.client.Strain(ctx, health, c.prefix(), c.spec.Program), err
}

// WorthDefragmenting is false for someone else's etcd.
func (c Cluster) WorthDefragmenting(ctx context.Context) bool {
	c.client.Measure(ctx, c.Health)
	return !c.spec.ForeignEtcd() && c.Health.WorthDefragmenting()
}
