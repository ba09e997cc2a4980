// Package regroup is the part of apply that gives etcd its quorum back when its members have come up at new addresses.
// The cluster, its members and their logs stay the same. All else that follows an address comes in a later plan.
package regroup

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/etcd/detour"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/op/regroup"
	"slipway/internal/pki"
)

// Action names the steps in a plan.
const Action engine.Action = "regroup"

// group is the members that answer.
type group struct {
	hosts   survey.Hosts
	members map[*survey.Host]regroup.Member
}

// membersOf includes the hosts that are marked absent, since one of them may have the last write.
func membersOf(s *survey.Snapshot) survey.Hosts {
	hosts := append(s.Serving(), s.EtcdHosts.Where(s.IsEtcdHost)...)
	return hosts.Where(func(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 && !h.RunsEtcdService() })
}

func isHalfWay(h *survey.Host) bool { return h.Facts.Regrouping }

// isCutOff reports a member that is to listen at an IP address which its host lacks.
// That need not be the node's: a host may have gone back to its old address after its member had moved.
func isCutOff(h *survey.Host) bool {
	return slices.ContainsFunc(h.Facts.PeerURLs, func(url string) bool {
		address, err := netip.ParseAddr(config.HostOf(url))
		return err == nil && address.IsGlobalUnicast() && !h.Has(address.String())
	})
}

func hasMoved(h *survey.Host) bool { return h.Moves() || h.Displaced() || isCutOff(h) || isHalfWay(h) }

func moveOf(h *survey.Host) regroup.Move {
	return regroup.Move{From: h.Facts.Address, To: h.Facts.Destination()}
}

func look(ctx context.Context, session *engine.Session, hosts survey.Hosts) (group, error) {
	members, err := engine.AskEachOwn(ctx, session, hosts, func(h *survey.Host) agent.Query[regroup.Member] {
		return agent.ReadMovedMember{Move: moveOf(h)}
	})
	return group{hosts, members}, err
}

// Plan is empty unless members have moved and have no quorum, or one was left half way.
func Plan(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	hosts := membersOf(s)
	halfWay := hosts.Where(isHalfWay).Where((*survey.Host).Present)
	works := s.Answers() || s.Cluster != nil && s.Cluster.Etcd.HasQuorum()
	// A control plane that has lost its address is sent to apply, which must then say what is wrong with etcd.
	concerned := hosts.Any(hasMoved) || len(hosts) > 0 && s.Serving().Any((*survey.Host).Displaced)
	if !concerned || works && len(halfWay) == 0 {
		return engine.Plan{}, nil
	}
	g, err := look(ctx, session, hosts)
	if err != nil {
		return engine.Plan{}, err
	}
	if works || g.hasLeader() {
		return g.planRest(session, s, halfWay.Where(g.hasData))
	}
	if g.isLoneControlPlane() && len(halfWay) == 0 { // it has no peer to find, so it moves as any node does
		return engine.Plan{}, nil
	}
	voters, found := g.majority()
	if err := session.Judge(found); err != nil || !hosts.Any(hasMoved) {
		return engine.Plan{}, err
	}
	if err := session.Judge(g.obstacles(s, voters)); err != nil {
		return engine.Plan{}, err
	}

	plan := engine.Plan{Partial: true}
	plan.AddForCluster(engine.NewStep(Action, "check that etcd still has no quorum").Doing(engine.Call(g.refuseQuorum)))
	plan.Add(voters, len(voters), func(h *survey.Host) engine.Step {
		return g.step(h, voters, "restart its etcd member at %s, with its data, and let it find the others")
	})
	return plan, nil
}

// planRest is for an etcd that has its quorum. The members that an earlier run has left behind their proxies follow one at a time.
func (g group) planRest(session *engine.Session, s *survey.Snapshot, halfWay survey.Hosts) (engine.Plan, error) {
	plan := engine.Plan{Partial: true}
	plan.Add(halfWay, 1, func(h *survey.Host) engine.Step {
		return g.step(h, survey.Hosts{h}, "finish moving its etcd member to %s")
	})
	if plan.Empty() {
		return plan, nil
	}
	return plan, session.Judge(g.obstacles(s, halfWay))
}

func (g group) step(h *survey.Host, together survey.Hosts, summary string) engine.Step {
	goal := regroup.Goal{Move: moveOf(h), Cluster: g.members[h].Log.Cluster}
	for _, other := range together {
		member := g.members[other]
		goal.Places = append(goal.Places, detour.Place{ID: member.Log.Member, Name: member.Name, PeerURLs: member.PeerURLs})
	}
	step := engine.NewStep(Action, summary, goal.To)
	step.Restarts = []string{"etcd", "kubelet"}
	if goal.From != goal.To {
		step.Changes = []engine.Change{{Text: fmt.Sprintf("etcd's certificates and peer URL: %s to %s", goal.From, goal.To)}}
	}
	return step.Doing(engine.Perform(agent.Regroup{Goal: goal}))
}

// refuseQuorum looks again, since all the members are about to restart at once.
func (g group) refuseQuorum(ctx context.Context, r *engine.Run, _ engine.Step) error {
	now, err := look(ctx, r.Session, g.hosts)
	if err == nil && now.hasLeader() {
		return finding.Errorf("PlanOutdated", "etcd has found a quorum since the plan was made").Next("run the same command again, which shows a new plan")
	}
	return err
}

func (g group) hasData(h *survey.Host) bool { return g.members[h].Log.Cluster != 0 }

func (g group) hasLeader() bool {
	return g.hosts.Any(func(h *survey.Host) bool { return g.members[h].HasLeader })
}

// voters are those of the member that knows the most.
func (g group) voters() etcd.Members {
	var best regroup.Member
	for _, h := range g.hosts.Where(g.hasData) {
		if member := g.members[h]; len(member.Known) > 0 && member.Log.Committed >= best.Log.Committed {
			best = member
		}
	}
	return slices.DeleteFunc(slices.Clone(best.Known), func(m etcd.Member) bool { return m.Learner })
}

func (g group) isLoneControlPlane() bool {
	return len(g.voters()) == 1 && len(g.hosts) == 1 && !g.hosts[0].Facts.EtcdHost
}

// majority gives the hosts that have a voter's data. It refuses unless they are most of the voters: raft keeps each
// acknowledged write on a majority, so any fewer may lack one.
func (g group) majority() (atHand survey.Hosts, found finding.List) {
	withData := g.hosts.Where(g.hasData)
	for _, h := range withData {
		if first := withData[0]; g.members[h].Log.Cluster != g.members[first].Log.Cluster {
			return nil, finding.List{etcd.ErrDifferentClusters(first.Label(), h.Label())}
		}
	}
	voters := g.voters()
	var missing []string
	for _, voter := range voters {
		holders := withData.Where(func(h *survey.Host) bool { return g.members[h].Log.Member == voter.ID })
		switch {
		case len(holders) == 0:
			missing = append(missing, voter.Label())
		case len(holders) > 1: // it would vote twice
			return nil, finding.List{finding.Errorf(survey.HostFinding, "%s have the data of one and the same etcd member", holders.Labels()).
				Next("if they are one machine, list it once; if one is a copy, switch it off")}
		default:
			atHand = append(atHand, holders[0])
		}
	}
	var unread []string
	for _, h := range g.hosts.Except(g.hasData) {
		unread = append(unread, h.Label()+": "+g.members[h].LogProblem)
	}
	switch {
	case len(voters) == 0:
		return nil, finding.List{finding.Errorf(etcd.QuorumFinding, "etcd has no quorum, and no host that answers can list its members").
			Quoting(unread...).Next("run `slipway etcd recover`")}
	case len(atHand) <= len(voters)/2:
		return nil, finding.List{finding.Errorf(etcd.QuorumFinding, "etcd has no quorum, and the data of only %d of its %d members is at hand", len(atHand), len(voters)).
			Quoting("missing: " + strings.Join(missing, ", ")).Quoting(unread...).
			Next("start the missing hosts and list them at their new addresses, which keeps every write; " +
				"if they are gone for good, run `slipway etcd recover`, which may lose the last writes")}
	case len(missing) > 0:
		found = finding.List{finding.Warnf(regroup.Finding, "etcd gets its quorum back without %s", strings.Join(missing, ", ")).Quoting(unread...)}
	}
	return atHand, found
}

// obstacles has every refusal that is known beforehand, since a member that fails half way may cost the others their quorum.
func (g group) obstacles(s *survey.Snapshot, hosts survey.Hosts) finding.List {
	found := s.CheckHosts()
	if len(found) > 0 {
		return found
	}
	for _, h := range hosts {
		if expired := g.members[h].Expired; len(expired) > 0 { // a restart could not end well before the move
			found = append(found, survey.About(finding.Errorf(pki.Finding, "etcd's certificates have expired: %s", strings.Join(expired, ", ")).
				Next("run `slipway certs renew all`, without --restart, and then the same command again"), h))
		}
		for _, obstacle := range g.members[h].Obstacles {
			found = append(found, survey.About(obstacle, h))
		}
		if !h.Chosen() {
			found = append(found, survey.About(finding.Errorf(survey.HostFinding, "its etcd member must restart with the others").
				Next("run this without --hosts and --pool"), h))
		}
	}
	return append(found, lackingAddresses(hosts)...)
}

func lackingAddresses(hosts survey.Hosts) (found finding.List) {
	for _, h := range hosts {
		if h.Facts.LacksWanted || h.Facts.AddressGone && !h.Facts.Moves() {
			found = append(found, survey.About(finding.Errorf(survey.HostFinding, "it does not have the address %s", h.Facts.Destination()).At(h.Place).
				Next("correct its `nodeIP`, or give it that address"), h))
		}
	}
	return found
}
