package apply

import (
	"context"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/ranges"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
)

// choosePodRanges finds the stage of a change of the pod ranges, whose note the nodes' settings then get.
func (p *planner) choosePodRanges(ctx context.Context) finding.List {
	var found finding.List
	p.pods, found = ranges.ChoosePods(ctx, p.Snapshot, p.versions.Cluster)
	p.versions.Documents.PodRangeChange = p.pods.Note
	if len(found) > 0 {
		return found
	}
	if p.pods.Stage == ranges.InPlace {
		// Only the note of unproved traffic tells of a change that was cut off after it was stored.
		if p.Answers() && len(unprovedOf(p.Cluster.Nodes...)) > 0 {
			return p.pods.LookForRollout(ctx)
		}
		return nil
	}
	// The settings would send the nodes to members and balancers that only a later plan makes.
	if p.etcd.Moves() {
		found = append(found, p.pods.Refuse("move etcd"))
	}
	if p.balanced && !p.Balanced() {
		found = append(found, p.pods.Refuse("give the nodes balancers"))
	}
	return found
}

// planPodRanges is one stage of a change for which Nodes are made anew. Joins, upgrades and the rest come in the plan after the last.
func (p *planner) planPodRanges() engine.Plan {
	plan := engine.Plan{Partial: true}
	p.planOpening(&plan, p.All())
	p.forget(&plan, p.All())
	plan.Add(p.Members(), engine.AtOnce, p.extras.LoadStep)
	plan.Add(p.Members().Except(p.pods.Takes), engine.AtOnce, func(h *survey.Host) engine.Step { return steps.LeftOver(p.Snapshot, h) })
	plan.Add(p.Members().Where(func(h *survey.Host) bool { return p.versions.NeedsImages(h, p.getsEnforcer()) }), engine.AtOnce, p.versions.ImagesStep)
	p.pods.PlanTidying(&plan)
	steps.InTurns(&plan, p.Snapshot, p.configured(), p.configureStep)
	// A Node that stayed outside the range would stop the controller managers, and its pods would lack a new IP family.
	if p.pods.Stage != ranges.Settle {
		p.planRemoval(&plan)
	}
	p.pods.Plan(&plan, p.proveBetween)
	p.addTrafficProof(&plan)
	return plan
}

// proveBetween tries the traffic between the pods of some nodes, and no others.
func (p *planner) proveBetween(ctx context.Context, r *engine.Run, step engine.Step, nodes []string) error {
	proof := &trafficProof{fleet: p.Snapshot, image: p.Fleet.ProbeImage(p.versions.Cluster), nodes: nodes, alone: true}
	return proof.judge(ctx, r, step)
}
