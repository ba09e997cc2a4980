package apply

import (
	"cmp"
	"context"

	"slipway/internal/config"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/ranges"
	"slipway/internal/fleet/steps"
)

// judgeServiceRanges goes by the documents that the hosts are sent. It comes before their previews, which cannot name the Services.
func (p *planner) judgeServiceRanges(ctx context.Context, session *engine.Session) (err error) {
	if !p.Answers() || p.partial {
		return nil
	}
	wanted := *p.Cluster.Spec
	wanted.Source, wanted.Settings = p.Fleet.File, p.wantedSettings()
	if asked := p.documents().Cluster; asked != nil {
		wanted.Cluster = *asked
		wanted.Cluster.Networking.ServiceSubnet = cmp.Or(asked.Networking.ServiceSubnet, config.DefaultServiceSubnet)
	}
	p.services, err = ranges.JudgeServices(ctx, session, p.Snapshot, &wanted)
	return err
}

// addServiceRanges waits for dead hosts to be forgotten, and for nothing that changes settings or the cluster's objects.
func (p *planner) addServiceRanges(plan *engine.Plan) {
	p.services.AddTo(plan, func(step engine.Step) bool { return step.Action == steps.ActionConfigure || step.On == nil })
}
