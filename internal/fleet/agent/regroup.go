package agent

import (
	"context"

	"slipway/internal/condition"
	"slipway/internal/op/regroup"
)

// ReadMovedMember asks about a member whose host may be at another address than the member's files say.
type ReadMovedMember struct{ regroup.Move }

func (t ReadMovedMember) answer(ctx context.Context, _ env) (regroup.Member, error) {
	member, err := regroup.Look(ctx, t.Move)
	member.Expired = expiredOfEtcd()
	return member, err
}

// Regroup restarts a member at its new address, where it meets the others that carry out this task at the same time.
type Regroup struct{ regroup.Goal }

// Effects implements Change. The members make their quorum while they restart, so none can wait until that can spare it.
// The plan looks instead, just before the first of them, that there is still no quorum.
func (t Regroup) Effects() Effects {
	if len(t.Places) == 0 {
		return Effects{Command: condition.Recover, Rescues: true}
	}
	return Effects{Command: condition.Move, Rescues: true}
}

func (t Regroup) carryOut(ctx context.Context, e env) error {
	return regroup.Run(ctx, e.Options, t.Goal)
}
