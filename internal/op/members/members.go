// Package members is the `etcd` commands. They need no API server, which is often down when etcd is unwell.
package members

import (
	"context"
	"os"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
)

// Cluster is the etcd of this control plane or etcd host.
type Cluster struct {
	Health etcd.Health

	spec   *config.Spec
	client *etcd.Client
	// fromDisk says that the stored config could not be read, so nothing tells whose an external etcd is.
	fromDisk bool
}

// Open asks each member about itself.
func Open(ctx context.Context, program string) (Cluster, error) {
	if err := host.Privileged().Err(); err != nil {
		return Cluster{}, err
	}
	if err := condition.Check(condition.AskCluster, node.TakenDown(host.Layout())...).Err(); err != nil {
		return Cluster{}, err
	}
	found, err := node.Inspect(ctx, program, "")
	if err != nil {
		return Cluster{}, err
	}
	c := Cluster{spec: found.Spec, fromDisk: found.FromDisk}
	if !c.spec.ControlPlane && !c.spec.EtcdHost {
		return c, finding.Errorf("", "this node is a worker, and has no certificates for etcd").Next("run this on a control plane")
	}
	if c.client, err = etcd.ForNode(ctx, os.ReadFile, c.spec, found.API); err != nil {
		return c, err
	}
	if c.Health, err = c.client.Health(ctx); err != nil {
		return c, etcd.Unreachable(err)
	}
	return c, nil
}

// Removable finds a member by its name or ID, and refuses one that must stay.
func (c Cluster) Removable(name string) (member etcd.Member, listed bool, err error) {
	// A conversion has taken the cluster from whoever ran its etcd, and cannot go on beside a dead member.
	if c.spec.ForeignEtcd() && !host.Exists(node.ConversionPath(c.spec.Layout)) {
		return member, false, c.errExternal()
	}
	if member, listed = c.Health.Members().Named(name); !listed {
		return member, false, nil
	}
	if err := c.Health.CanRemove(member.ID); err != nil {
		return member, true, finding.Errorf("EtcdQuorum", "the etcd member %s cannot be removed: %v", member.Label(), err).
			Next("see `%s etcd members`; first start, or remove, the members that are down", c.spec.Program)
	}
	return member, true, nil
}

// Remove asks confirm before it removes a member that works.
func (c Cluster) Remove(ctx context.Context, member etcd.Member, confirm func(question string) bool) error {
	if c.Health.Works(member.ID) && !confirm("The etcd member "+member.Label()+" is working. Remove it?") {
		return finding.Errorf("", "the etcd member %s is working, and was not removed", member.Label()).
			Next("to take its node out of the cluster, run `%s reset` there; to remove the member all the same, add --force", c.spec.Program)
	}
	return c.client.Remove(ctx, member)
}

func (c Cluster) errExternal() error {
	remedy := "change it with the tools of whoever runs it"
	if c.fromDisk {
		remedy += "; if it is on a fleet's etcd hosts, run this on one of those"
	}
	return finding.Errorf("", "this cluster's etcd is external").Next("%s", remedy)
}
