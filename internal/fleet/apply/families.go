package apply

import (
	"context"

	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/ranges"
)

// chooseRanges has the primary family judged first. The pod ranges would give a vaguer reason.
func (p *planner) chooseRanges(ctx context.Context) finding.List {
	if p.partial { // no setting changes in this plan
		return nil
	}
	wanted := p.versions.Cluster.Networking
	if found := ranges.CheckPrimaryFamily(p.Snapshot, wanted); len(found) > 0 {
		return found
	}
	found := p.choosePodRanges(ctx)
	p.families = ranges.ChooseFamilies(p.Snapshot, wanted, p.pods.Stage)
	p.versions.Documents.DropsFamily = p.families.Dropped != ""
	return found
}

// judgeRanges judges the whole file before the first change, also where this plan holds a part of it back.
func (p *planner) judgeRanges(ctx context.Context, session *engine.Session) error {
	if err := p.judgeServiceRanges(ctx, session); err != nil {
		return err
	}
	if err := p.families.Check(ctx, session); err != nil {
		return err
	}
	if p.families.HoldBack(&p.versions.Documents, p.wantedSettings()) {
		return p.judgeServiceRanges(ctx, session)
	}
	return nil
}
