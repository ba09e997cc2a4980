package regroup

import (
	"context"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/op/regroup"
)

// BeforeRecovery starts the survivors' members at their new addresses, since a recovery reads and rejoins them where their manifests say.
// It refuses if a majority's data is at hand: apply then keeps every write, and a recovery might not.
func BeforeRecovery(ctx context.Context, session *engine.Session, s *survey.Snapshot, hosts survey.Hosts) (engine.Plan, error) {
	var plan engine.Plan
	if !hosts.Any(hasMoved) || hosts.Any((*survey.Host).RunsEtcdService) {
		return plan, nil
	}
	g, err := look(ctx, session, hosts)
	if err != nil {
		return plan, err
	}
	works := s.Answers() || g.hasLeader()
	if !works && !s.Recovering() {
		if err := session.Judge(g.pointToApply().Ignoring(session.Ignored)); err != nil {
			return plan, err
		}
	}
	moving := hosts.Where(func(h *survey.Host) bool {
		member := g.members[h]
		mustMove := isHalfWay(h) || isCutOff(h) && !slices.Equal(member.PeerURLs, h.Facts.PeerURLs)
		return mustMove && (member.Held || !works && g.hasData(h))
	})
	if err := session.Judge(lackingAddresses(moving)); err != nil {
		return plan, err
	}
	plan.Add(moving, 1, func(h *survey.Host) engine.Step {
		task := agent.Regroup{Goal: regroup.Goal{Move: moveOf(h), Cluster: g.members[h].Log.Cluster}}
		return engine.NewStep(Action, "move its etcd member to %s", task.To).Doing(engine.Perform(task))
	})
	return plan, nil
}

func (g group) pointToApply() finding.List {
	atHand, _ := g.majority() // the recovery makes its own checks
	if len(atHand) == 0 {
		return nil
	}
	return finding.List{finding.Errorf(regroup.Finding, "etcd's members have moved, and %s have the data of a majority, so there is nothing to recover", atHand.Labels()).
		Next("run `slipway apply`, which brings etcd back with every write; to recover all the same, add --ignore-preflight-errors=%s", regroup.Finding)}
}
