package survey

import (
	"context"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/proxymode"
)

// leadTimeout is how long one control plane gets to answer before the next is tried.
const leadTimeout = 5 * time.Second

// Probe reaches the cluster through a control plane.
type Probe struct {
	API  func(h *Host, server string) (*kube.Client, error)
	Etcd func(context.Context, *Host) (etcd.Health, error)
}

// Take adds the cluster to a snapshot whose hosts have been looked at. After an error, it still has all that could be read.
func Take(ctx context.Context, s *Snapshot, probe Probe) error {
	defer s.chooseFamilies()
	// An absent worker may have been put to other use, so it does not speak for the cluster.
	nodes := s.Hosts.Where(func(h *Host) bool { return h.Facts.Joined && (h.Present() || h.ControlPlane()) })
	nodes = append(nodes, s.All().Where((*Host).HalfDestroyed)...)
	if len(nodes) == 0 {
		return nil
	}
	first := nodes.MoveToFront((*Host).ControlPlane).MoveToFront((*Host).Present)[0]
	s.Cluster = &Cluster{Identity: first.Facts.Cluster}
	s.countServices()
	// A control plane that waits to join etcd anew runs no API server.
	for _, h := range s.Serving().Except((*Host).Stopped).MoveToFront(func(h *Host) bool { return !h.Facts.Rejoining }) {
		err := s.follow(ctx, h, probe)
		if err == nil {
			return s.readCluster(ctx, probe)
		}
		s.Cluster.Silence = append(s.Cluster.Silence, h.Label()+": "+err.Error())
	}
	s.Cluster.Etcd = s.askAllAboutEtcd(ctx, probe)
	return ctx.Err()
}

func (s *Snapshot) follow(ctx context.Context, h *Host, probe Probe) error {
	if h.Facts.AddressGone { // whoever has that address now is not asked
		return fmt.Errorf("it no longer has the address %s", h.Facts.Address)
	}
	api, err := probe.API(h, "https://"+s.Endpoint(h))
	if err != nil {
		return err
	}
	stored, err := node.StoredPatiently(ctx, api, leadTimeout)
	if err != nil {
		return err
	}
	c := s.Cluster
	c.Lead, c.API, c.Stored = h, api, stored
	// The first host may have missed a rotation. One that works has not.
	c.Identity = h.Facts.Cluster
	return nil
}

func (s *Snapshot) readCluster(ctx context.Context, probe Probe) error {
	c := s.Cluster
	spec, findings := config.StoredSpec(config.Facts{Offline: true}, c.Stored, config.NodeRegistrationOptions{}, nil)
	if spec == nil {
		return findings
	}
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		nodes, err := kube.ListNodes(ctx, c.API)
		if err != nil {
			return err
		}
		c.SetNodes(nodes)
		c.Identity.UID, err = node.ReadUID(ctx, c.API)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot list the nodes: %w", err)
	}
	c.Spec = spec
	s.followNodes()
	if c.Reboots, err = RebootRecord.Read(ctx, c.API); err != nil {
		return err
	}
	if s.PodRangeChange() != nil {
		if c.Remade, err = RemakeRecord.Read(ctx, c.API); err != nil {
			return err
		}
	}
	if c.Stored.KubeProxy != "" {
		if c.KubeProxy, err = kube.Find[appsv1.DaemonSet](ctx, c.API, proxymode.SetPath()); err != nil {
			return err
		}
	}
	if spec.ForeignEtcd() && !s.All().Any(hasMember) {
		return nil
	}
	if c.Etcd, err = probe.Etcd(ctx, c.Lead); err != nil {
		return About(finding.From(err)[0], c.Lead)
	}
	s.dropRemovedServices()
	return nil
}

func hasMember(h *Host) bool { return len(h.Facts.PeerURLs) > 0 }

// askAllAboutEtcd prefers the answer of a host that sees a quorum: another may be cut off.
func (s *Snapshot) askAllAboutEtcd(ctx context.Context, probe Probe) etcd.Health {
	hosts := append(s.Serving(), s.EtcdHosts.Where(s.IsEtcdHost)...).Where(hasMember).Except((*Host).Stopped)
	answers := make([]etcd.Health, len(hosts))
	var group sync.WaitGroup
	for i, h := range hosts {
		group.Go(func() { answers[i], _ = probe.Etcd(ctx, h) }) // most do not answer while the API is down
	}
	group.Wait()
	var best etcd.Health
	for _, health := range answers {
		if best == nil || health.HasQuorum() && !best.HasQuorum() {
			best = health
		}
	}
	return best
}
