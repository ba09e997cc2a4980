// Package move is the part of a fleet's apply that gives hosts new addresses. It has plans of its own, before the ordinary one.
//
// Hosts that have lost their old addresses come first, in a rescue: they are cut off already, so nothing is drained.
// Hosts that have both addresses follow in a plan of their own, one at a time.
// The ordinary plan then takes the old addresses out of the stored config, and proves the traffic.
package move

import (
	"context"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
)

// The actions of a move. JSON output has these names.
const (
	ActionReach  engine.Action = "reach"
	ActionAdmit  engine.Action = "admit"
	ActionMove   engine.Action = "move"
	ActionSettle engine.Action = "settle"
)

// Planner plans the moves that one snapshot calls for.
type Planner struct {
	*survey.Snapshot
	Documents steps.Documents
	// Member describes an etcd host's member, since that host cannot ask the cluster.
	Member func(*survey.Host) agent.Member

	// turn are the hosts that this plan moves, or finishes the move of. rescue says that they have lost their old addresses.
	turn   survey.Hosts
	rescue bool

	previews map[*survey.Host]preview
}

// Choose reports whether any host is to move. With onlyUrgent, a move that can wait does.
func (p *Planner) Choose(ctx context.Context, onlyUrgent bool) (bool, error) {
	if !p.Answers() {
		return false, nil
	}
	if p.turn = p.Placed().Where((*survey.Host).Displaced); len(p.turn) > 0 {
		p.rescue = true
		return true, nil
	}
	if onlyUrgent && len(p.ChangingAddresses()) == 0 {
		return false, nil
	}
	behind, err := withStalePods(ctx, p.Snapshot)
	p.turn = p.Placed().Where(func(h *survey.Host) bool { return p.changes(h) || h.Facts.Move != nil || behind.Has(h) })
	return len(p.turn) > 0, err
}

// changes also covers a node that keeps its main address, and whose line names another in the second IP family.
func (p *Planner) changes(h *survey.Host) bool {
	named, own := h.NodeIPs(), p.Node(h.Facts.Name)
	if h.Moves() || len(named) < 2 || own == nil {
		return h.Moves()
	}
	reported := survey.InternalIPs(own)
	return len(reported) == 2 && !slices.Contains(reported, named[1])
}

// Plan adds the moves that Choose has found to a plan which has opened the firewalls.
func (p *Planner) Plan(ctx context.Context, session *engine.Session, plan *engine.Plan) error {
	if err := session.Judge(p.check(session.Ignored)); err != nil {
		return err
	}
	if !p.rescue && len(p.ChangingAddresses()) == 0 && p.turn.Any(p.changes) {
		plan.Commands = append(plan.Commands, condition.BeginMove)
		if err := session.Judge(condition.Check(condition.BeginMove, p.Conditions()...)); err != nil {
			return err
		}
	}
	if err := p.preview(ctx, session); err != nil {
		return err
	}
	plan.Partial = true
	if p.rescue {
		p.planRescue(plan)
	} else {
		p.planInTurns(plan)
	}
	return nil
}

// planRescue settles no node before all have moved: one may have taken an address that another's Node still reports.
func (p *Planner) planRescue(plan *engine.Plan) {
	nodes := p.nodes()
	p.planAdmitting(plan)
	plan.Add(nodes.ControlPlanes().Where(p.turn.Has).MoveToFront((*survey.Host).Moves).MoveToFront(beganChange), 1, p.changeStep)
	p.planBalancers(plan)
	plan.Add(nodes.ControlPlanes().Except(p.turn.Has), 1, p.changeStep)
	plan.Add(p.turn.Where((*survey.Host).Etcd), 1, p.etcdHostStep)
	plan.Add(nodes.Workers().Where(p.turn.Has), engine.AtOnce, p.changeStep)
	steps.InTurns(plan, p.Snapshot, nodes.Workers().Except(p.turn.Has), p.changeStep)
	plan.Add(p.turn.Except((*survey.Host).Etcd), engine.AtOnce, p.settleStep)
}

// planInTurns turns the balancers to the new addresses before any server moves. An API server listens on all that its host has.
// The API servers learn an etcd host's new address before that moves, too.
func (p *Planner) planInTurns(plan *engine.Plan) {
	nodes := p.nodes()
	plan.Add(nodes.Except(p.turn.Has), engine.AtOnce, func(h *survey.Host) engine.Step { return steps.LeftOver(p.Snapshot, h) })
	p.planReaching(plan)
	p.planAdmitting(plan)
	p.planBalancers(plan)
	steps.InTurns(plan, p.Snapshot, nodes.ControlPlanes().MoveToFront(hasRecord), p.wholeStep)
	plan.Add(p.turn.Where((*survey.Host).Etcd).MoveToFront(hasRecord), 1, p.etcdHostStep)
	steps.InTurns(plan, p.Snapshot, nodes.Workers().MoveToFront(p.turn.Has).MoveToFront(hasRecord), p.wholeStep)
}

func (p *Planner) nodes() survey.Hosts { return p.Placed().Except((*survey.Host).Etcd) }

func beganChange(h *survey.Host) bool { return h.Facts.Began(node.Apply) }
func hasRecord(h *survey.Host) bool   { return h.Facts.Move != nil }

// Resume brings one API server back while none answers. The others follow in a plan that can be previewed.
// It needs an etcd that works, or a lone member, whose data the host reads by itself.
func (p *Planner) Resume(session *engine.Session, plan *engine.Plan) (planned bool, err error) {
	servers := p.nodes().ControlPlanes()
	etcdHostsMove := p.Placed().Where((*survey.Host).Etcd).Any((*survey.Host).Moves)
	first := servers.Where(func(h *survey.Host) bool {
		return h.Facts.AddressGone || hasRecord(h) && beganChange(h) || etcdHostsMove && p.dialsOnlyOldAddresses(h)
	}).MoveToFront(p.hasWorkingMember).MoveToFront(beganChange)
	withMembers := p.All().Where(func(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 })
	isLone := len(p.Cluster.Etcd) <= 1 && len(withMembers) == 1 && withMembers[0].ControlPlane()
	if len(first) == 0 || len(withMembers) > 0 && !isLone && !p.Cluster.Etcd.HasQuorum() {
		return false, nil
	}
	p.turn, p.rescue = first[:1], true
	if err := session.Judge(p.check(session.Ignored)); err != nil {
		return false, err
	}
	plan.AddOn(first[0], p.moveStep(first[0]))
	return true, nil
}

func (p *Planner) hasWorkingMember(h *survey.Host) bool {
	member, err := p.MemberOf(p.Cluster.Etcd, h)
	return err == nil && member.Problem == ""
}

// dialsOnlyOldAddresses reports an API server that would not find the etcd hosts where they are now.
func (p *Planner) dialsOnlyOldAddresses(h *survey.Host) bool {
	isDialled := func(url string) bool { return slices.Contains(h.Facts.EtcdServers, url) }
	return h.Facts.DialsElsewhere && !slices.ContainsFunc(p.guide().EtcdServers, isDialled)
}
