package apply

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/etcdhosts"
	"slipway/internal/fleet/move"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
)

func (p *planner) mover() *move.Planner {
	member := func(h *survey.Host) agent.Member { return etcdhosts.Member(p.Snapshot, p.newcomer(h)) }
	return &move.Planner{Snapshot: p.Snapshot, Documents: p.withStoredRanges(), Member: member}
}

// withStoredRanges keeps an edit of the ranges out of a move. It needs steps of its own, which come in a later plan.
func (p *planner) withStoredRanges() steps.Documents {
	documents := p.documents()
	if !p.Answers() {
		return documents
	}
	stored := p.Cluster.Spec
	documents.PodRangeChange, documents.DropsFamily = nil, false
	if asked := cmp.Or(documents.Cluster, p.Fleet.File.Cluster); asked != nil {
		cluster := *asked
		cluster.Networking.PodSubnet = stored.Cluster.Networking.PodSubnet
		cluster.Networking.ServiceSubnet = stored.Cluster.Networking.ServiceSubnet
		documents.Cluster = &cluster
	}
	if asked := cmp.Or(documents.Settings, p.Fleet.File.Settings); asked != nil && !slices.Equal(asked.ExtraServiceSubnets, stored.Settings.ExtraServiceSubnets) {
		settings := *asked
		settings.ExtraServiceSubnets = stored.Settings.ExtraServiceSubnets
		documents.Settings = &settings
	}
	return documents
}

// planMoves is empty unless a host's address changes. It comes before all that needs the hosts to reach each other.
func (p *planner) planMoves(ctx context.Context, session *engine.Session, rehearse bool) (engine.Plan, error) {
	mover := p.mover()
	if moves, err := mover.Choose(ctx, p.partial); err != nil || !moves {
		return engine.Plan{}, err
	}
	if rehearse {
		return engine.Plan{}, finding.Errorf(move.Finding, "a change of addresses cannot be tried on a copy").
			Next("apply the new addresses without --rehearse, and the other changes with it afterwards")
	}
	plan := engine.Plan{Partial: true}
	// A dead control plane that is to go would keep the quorum from sparing a member that moves.
	if p.forget(&plan, p.All().Where((*survey.Host).Chosen)); !plan.Empty() {
		return plan, nil
	}
	p.planOpening(&plan, p.Placed())
	if !plan.Empty() && p.Placed().Any((*survey.Host).Displaced) { // such a host cannot say what it would change until the others let it in
		for _, f := range condition.Report(p.ChangingAddresses()...).Ignoring([]string{move.Finding}) {
			session.Warn(f.Next("the firewalls are opened first, and the moves follow in a plan of their own"))
		}
		return plan, nil
	}
	if err := mover.Plan(ctx, session, &plan); err != nil {
		return p.planWayIn(err)
	}
	p.addTrafficProof(&plan)
	return plan, nil
}

// resumeMove is empty unless a new address is what keeps the API servers down.
func (p *planner) resumeMove(session *engine.Session) (engine.Plan, error) {
	var plan engine.Plan
	p.planOpening(&plan, append(p.Serving(), p.runningEtcdHosts()...))
	if planned, err := p.mover().Resume(session, &plan); err != nil || !planned {
		return engine.Plan{}, err
	}
	return plan, nil
}
