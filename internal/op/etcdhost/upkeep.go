package etcdhost

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/node/member"
	"slipway/internal/plan"
)

// upkeepSteps follow the rollout. They are for settings that need more than the member's manifest.
func (c *configuration) upkeepSteps(r run) []plan.Step {
	planRoom := func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		if !member.QuotaDiffers(c.running, r.Spec) {
			return nil, nil
		}
		return member.PlanRoom(ctx, r.Spec, func() { v.Notef("etcd refuses writes for as long as any member is full") })
	}
	// Renewals go by the host's record, which is written after any change.
	planValidity := func(context.Context, plan.View) ([]plan.Change, error) {
		if slices.Equal(validityOf(c.running), validityOf(r.Spec)) {
			return nil, nil
		}
		return []plan.Change{plan.Action{Name: "note how long its renewed certificates are to last"}}, nil
	}
	return []plan.Step{{Name: "room", Plan: planRoom}, {Name: "validity", Plan: planValidity}}
}

func validityOf(spec *config.Spec) []string {
	return []string{spec.Cluster.CertificateValidityPeriod.String(), spec.Cluster.CACertificateValidityPeriod.String()}
}
