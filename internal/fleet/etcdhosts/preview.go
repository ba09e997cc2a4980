package etcdhosts

import (
	"context"
	"slices"
	"sync"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/provision"
	"slipway/internal/fleet/survey"
	"slipway/internal/op/etcdhost"
)

// preview is what a host says that it would change.
type preview struct {
	// result and changes are those of a host that has its member. A new one's changes are those to a runtime that it has.
	result  etcdhost.Result
	changes []engine.Change
	fitness agent.Fitness
}

// Preview has each host check itself, and say what it would change. describe gives a host's config.
func (p *Planner) Preview(ctx context.Context, session *engine.Session, describe func(*survey.Host) agent.Newcomer) error {
	p.describe = describe
	if len(p.staying)+len(p.joining) == 0 {
		return nil
	}
	if p.fleet.Answers() {
		if err := p.checkCluster(ctx, session); err != nil {
			return err
		}
	}
	var mu sync.Mutex
	return session.Everywhere(slices.Concat(p.staying, p.joining), func(h *survey.Host, listen agent.Listener) error {
		own, err := p.previewHost(ctx, session, h, listen)
		mu.Lock()
		defer mu.Unlock()
		p.previews[h] = own
		return err
	})
}

func (p *Planner) checkCluster(ctx context.Context, session *engine.Session) error {
	if len(p.staying) > 0 {
		if err := session.Judge(p.versions.CheckHostedEtcd(p.staying[0]).Ignoring(session.Ignored)); err != nil {
			return err
		}
	}
	if len(p.joining) == 0 {
		return nil
	}
	if _, err := engine.AskEach(ctx, session, survey.Hosts{p.keyHolder()}, agent.ReadEtcdCA{OnlyCheck: true}); err != nil {
		return err
	}
	if p.fleet.Cluster.Spec.ExternalEtcd() { // the control planes' members have been judged before
		return nil
	}
	return session.Everywhere(p.retiring, func(h *survey.Host, listen agent.Listener) error {
		_, err := engine.Ask(ctx, session, h, agent.CheckLeavingMember{Member: p.member(h)}, listen)
		return err
	})
}

// keyHolder is a host that has the key of etcd's CA. A control plane that kubeadm joined beside etcd hosts has none.
func (p *Planner) keyHolder() *survey.Host {
	if hosts := p.fleet.EtcdVoters(); len(hosts) > 0 {
		return hosts[0]
	}
	return p.fleet.Cluster.Lead
}

func (p *Planner) previewHost(ctx context.Context, session *engine.Session, h *survey.Host, listen agent.Listener) (own preview, err error) {
	collect := engine.Collect(&own.changes, listen)
	switch {
	case p.staying.Has(h):
		own.result, err = engine.Ask(ctx, session, h, agent.PreviewEtcdHost{Configure: p.configureTask(h)}, collect)
	case h.Facts.EtcdHost || h.Facts.Retiring || len(h.Facts.PeerURLs) > 0: // only the join can tell its own files and ports from a stranger's
	case h.ControlPlane():
		_, err = engine.Ask(ctx, session, h, agent.CheckNewMember{Member: p.member(h)}, listen)
	default:
		query := agent.Preflight{Newcomer: p.member(h).Newcomer}
		if h.Bundle != "" {
			install, err := provision.Preview(p.versions.Supply(h).Bundle, p.versions.Want(h))
			if err != nil {
				return own, err
			}
			query.Install = &install
		}
		own.fitness, err = engine.Ask(ctx, session, h, query, collect)
	}
	return own, err
}

func (p *Planner) member(h *survey.Host) agent.Member { return Member(p.fleet, p.describe(h)) }

// Member has all of the cluster's documents, since an etcd host can ask for none.
func Member(s *survey.Snapshot, own agent.Newcomer) agent.Member {
	described := agent.Member{Newcomer: own}
	if !s.Answers() {
		return described
	}
	described.Stored, described.ClusterID = s.Cluster.Stored, s.Cluster.Identity
	if described.Settings == nil && s.Fleet.File.Settings == nil {
		described.Settings = &s.Cluster.Spec.Settings
	}
	return described
}

func (p *Planner) configureTask(h *survey.Host) agent.ConfigureEtcdHost {
	_, tag := p.versions.HostedEtcd(h)
	return agent.ConfigureEtcdHost{Member: p.member(h), Tag: tag}
}
