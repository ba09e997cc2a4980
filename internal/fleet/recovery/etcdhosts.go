package recovery

import (
	"context"
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/etcdhosts"
	"slipway/internal/fleet/survey"
	"slipway/internal/render"
)

// With etcd hosts, the members and the API servers are recovered apart, wherever each runs: a move may be half done.
// Every API server is stopped before the survivor is restored, and started once the members have joined again.

// usesEtcdHosts reports a fleet that lists some, once a move to them has begun. An etcd that another tool runs there does not count.
func usesEtcdHosts(s *survey.Snapshot) bool {
	runsAnothers := func(h *survey.Host) bool { return hasMember(h) && !h.Facts.EtcdHost }
	foreign := s.EtcdHosts.Any(runsAnothers) || s.Answers() && s.Cluster.Spec.ForeignEtcd()
	if foreign || !slices.Concat(s.EtcdHosts, s.Skipped).Any((*survey.Host).Etcd) {
		return false
	}
	return len(etcdHostsOf(s)) > 0 || s.Serving().Any(func(h *survey.Host) bool { return h.Facts.DialsElsewhere || isWaiting(h) })
}

// etcdHostsOf are those that have a member of the cluster. With no node to tell which cluster that is, the first of them does.
func etcdHostsOf(s *survey.Snapshot) survey.Hosts {
	hosts := s.EtcdHosts.Where(func(h *survey.Host) bool { return h.Facts.EtcdHost && hasMember(h) }).MoveToFront((*survey.Host).Present)
	if s.Cluster != nil {
		return hosts.Where(s.IsEtcdHost)
	}
	return hosts.Where(func(h *survey.Host) bool { return hosts[0].Facts.Cluster.Same(h.Facts.Cluster) })
}

func (r *recovery) planWithEtcdHosts(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	members := append(etcdHostsOf(s), s.Serving().Where(hasMember)...)
	if s.Answers() {
		return planReturns(session, s, members, s.Cluster.Etcd), nil
	}
	states, err := engine.AskEach(ctx, session, members, agent.ReadMember{})
	if err != nil {
		return engine.Plan{}, err
	}
	// An etcd host with the data of an earlier cluster takes no part. apply makes its member anew, and keeps that data aside.
	earlier := members.Where(func(h *survey.Host) bool {
		return members.Any(func(other *survey.Host) bool { return states[h].Lineage.Precedes(states[other].Lineage) })
	})
	members = members.Except(func(h *survey.Host) bool { return earlier.Has(h) && h.Facts.EtcdHost && !isWaiting(h) })
	health, err := quorumOf(members.Except(earlier.Has), states)
	if err != nil {
		return engine.Plan{}, err
	}
	if health != nil {
		if len(s.Serving()) == 0 {
			r.result.KeepEtcd = members.MoveToFront(func(h *survey.Host) bool { return votesIn(health, h) })[0].Facts.Address
		}
		plan := planReturns(session, s, members, health)
		if plan.Empty() && len(s.Serving()) > 0 {
			return plan, errNoServer(s, r.begun)
		}
		return plan, nil
	}
	l := loss{members: members, states: states, withEtcdHosts: true, servers: s.Serving().Except(hasMember)}
	l.candidates = members.Except(func(h *survey.Host) bool { return states[h].Left })
	if len(l.candidates) == 0 && len(members) > 0 {
		return engine.Plan{}, errSurvivorLost(members)
	}
	l.expected = len(members) + len(s.Skipped.Where((*survey.Host).Etcd))
	return l.plan(session)
}

// errNoServer is for an etcd that works, and that no API server answers for.
func errNoServer(s *survey.Snapshot, begun bool) error {
	if begun && len(s.Serving().Except(isAtOldAddress)) == 0 { // apply brings them back
		return nil
	}
	if begun {
		return s.NeedCluster()
	}
	return etcd.ErrHasQuorum()
}

// quorumOf is nil when no member sees one. A host that has no data, or has left, may see any cluster, so it is not asked.
func quorumOf(members survey.Hosts, states map[*survey.Host]etcd.State) (health etcd.Health, err error) {
	members = members.Where(func(h *survey.Host) bool { return states[h].Log.Cluster != 0 && !states[h].Left })
	for _, h := range members {
		if first := members[0]; states[h].Log.Cluster != states[first].Log.Cluster { // and nothing shows which is the later
			return nil, etcd.ErrDifferentClusters(first.Label(), h.Label())
		}
		if states[h].Health.HasQuorum() {
			health = states[h].Health
		}
	}
	return health, nil
}

// planReturns is for an etcd that has its quorum. The etcd hosts join it first, and then the control planes start.
func planReturns(session *engine.Session, s *survey.Snapshot, members survey.Hosts, health etcd.Health) engine.Plan {
	var plan engine.Plan
	// A host that is to leave stays stopped, unless etcd or the API depends on it.
	needsServer := !s.Answers() && !s.Serving().Any((*survey.Host).Present)
	comesBack := func(h *survey.Host) bool {
		return h.Present() || votesIn(health, h) || needsServer && !h.Facts.EtcdHost
	}
	waiting := append(etcdHostsOf(s), s.Serving()...).Where(isWaiting).Where(comesBack)
	if s.Answers() {
		strangers := s.Serving().Where((*survey.Host).Present).Except(isWaiting).Where(s.HasLostItsMember).Except(s.MissedRestore)
		waiting = append(waiting, planLeaving(&plan, session, s, strangers, true)...)
	}

	task := agent.RejoinEtcd{ClientURLs: votersOf(health), Servers: serversOf(health, members, waiting)}
	joinsFirst := listedFirst(s, health, waiting.Where(hasMember))
	plan.Add(append(joinsFirst, waiting.Except(hasMember)...), 1, func(h *survey.Host) engine.Step {
		return rejoinStep(h).Doing(engine.Perform(task))
	})
	return plan
}

// serversOf gives the client URLs for the API servers: those of the members that vote or are about to.
// The control planes' count only if no etcd host is among them. They are sorted, as apply would have them.
func serversOf(health etcd.Health, members, waiting survey.Hosts) []string {
	coming := members.Where(func(h *survey.Host) bool { return waiting.Has(h) || votesIn(health, h) })
	if onEtcdHosts := coming.Where(func(h *survey.Host) bool { return h.Facts.EtcdHost }); len(onEtcdHosts) > 0 {
		coming = onEtcdHosts
	}
	var urls []string
	for _, h := range coming {
		urls = append(urls, h.Facts.ClientURLs[0])
	}
	// A voter on none of these hosts does not answer now, or is not in the file. It is still this cluster's.
	for _, member := range health {
		isOwn := func(h *survey.Host) bool { return slices.Contains(h.Facts.PeerURLs, member.PeerURLs[0]) }
		if !member.Learner && member.Started() && !members.Any(isOwn) {
			urls = append(urls, member.ClientURLs[0])
		}
	}
	slices.Sort(urls)
	return urls
}

func votesIn(health etcd.Health, h *survey.Host) bool {
	own, listed := health.Members().WithPeerURL(h.Facts.PeerURLs...)
	return listed && !own.Learner
}

// awaitedEtcdHosts have no vote yet, or an API server does not dial them yet. A move that has stored nothing is left to apply.
func awaitedEtcdHosts(s *survey.Snapshot) survey.Hosts {
	if !s.Answers() || !s.Cluster.Spec.HostedEtcd() {
		return nil
	}
	servers := s.Serving().Where(func(h *survey.Host) bool { return h.Present() && h.Facts.DialsElsewhere })
	return s.EtcdHosts.Where((*survey.Host).Present).Where(func(h *survey.Host) bool {
		return !s.Votes(h) || servers.Any(func(server *survey.Host) bool {
			return !slices.Contains(server.Facts.EtcdServers, h.Facts.ClientURLs[0])
		})
	})
}

// obstaclesToMove names the control planes that do not answer, since every API server must follow a new member.
func obstaclesToMove(s *survey.Snapshot) finding.List {
	if len(s.EtcdHosts) == 0 || !slices.ContainsFunc(s.Unlisted(), render.IsControlPlane) {
		return nil
	}
	return finding.List{finding.Errorf(etcdhosts.Finding, "a control plane does not answer, so no new host joins yet").
		Next("start it again%s; then run `slipway apply`", survey.IfGone)}
}
