package apply

import (
	"context"

	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/regroup"
	"slipway/internal/fleet/survey"
)

// planRegrouping comes before all else, since all else needs etcd. The members' firewalls know only the old addresses.
func planRegrouping(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	plan, err := regroup.Plan(ctx, session, s)
	if err != nil || plan.Empty() {
		return plan, err
	}
	opening, err := OpenFirewalls(ctx, session, s)
	plan.Stages = append(opening.Stages, plan.Stages...)
	return plan, err
}
