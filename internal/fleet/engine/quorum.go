package engine

import (
	"context"
	"math"
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/wait"
)

// Each guard has a name of its own: whoever accepts a pause has not accepted the loss of the quorum for good.
const (
	stopFinding    = etcd.QuorumFinding
	removalFinding = "EtcdMemberRemoval"
	// dataFinding cannot be ignored.
	dataFinding = "EtcdData"
)

// etcdTimeout lets the member that restarted before this one catch up.
const etcdTimeout = 30 * time.Second

// rule judges one task by etcd's health, which is nil when no member answers.
type rule func(*Run, etcd.Health, *survey.Host, agent.Effects) finding.List

// hasMember reports a host that runs etcd.
func (r *Run) hasMember(h *survey.Host) bool { return h != nil && len(h.Facts.PeerURLs) > 0 }

// throughPlan applies a rule to each task, with the members that the tasks before it will have left. It gives the first objection.
func throughPlan(r *Run, plan Plan, judge rule) finding.List {
	if r.Snapshot.Cluster == nil {
		return nil
	}
	health := slices.Clone(r.Snapshot.Cluster.Etcd)
	var found finding.List
	visit := func(h *survey.Host, effects agent.Effects) {
		if objections := judge(r, health, h, effects); found == nil && objections != nil {
			found = objections
			if h != nil {
				found[0] = survey.About(found[0], h)
			}
		}
		// Beside etcd hosts, a new control plane brings no member.
		joinsAsNode := effects.ChangesTraffic && r.Snapshot.EtcdHosts.Any((*survey.Host).Present)
		if effects.AddsMember && health != nil && !joinsAsNode {
			health = append(health, etcd.MemberHealth{Member: etcd.Member{ID: etcd.ID(math.MaxUint64 - uint64(len(health)))}})
		}
		if member, _ := r.leavingMember(health, h, effects); member != nil {
			health = slices.DeleteFunc(slices.Clone(health), func(m etcd.MemberHealth) bool { return m.ID == member.ID })
		}
	}
	for _, step := range plan.Steps() {
		step.eachTask(visit)
		if step.Returns {
			r.expectBack(health, step.On)
		}
	}
	return found
}

// expectBack counts a host's member as working, since the plan goes no further until that host is back.
func (r *Run) expectBack(health etcd.Health, h *survey.Host) {
	if !r.hasMember(h) {
		return
	}
	member, err := r.Snapshot.MemberOf(health, h)
	if err != nil { // the rules refuse a member that cannot be found
		return
	}
	for i := range health {
		if health[i].ID == member.ID {
			health[i].Problem = ""
		}
	}
}

// readEtcdFor asks the lead. A lead that is cut off sees no quorum where the others still have one, so the task's own host is then asked too.
func (r *Run) readEtcdFor(ctx context.Context, h *survey.Host) (etcd.Health, error) {
	if r.lead == nil {
		return r.ReadEtcd(ctx, h)
	}
	health, err := r.ReadEtcd(ctx, r.lead)
	if health.HasQuorum() || !r.hasMember(h) || h.Is(r.lead) {
		return health, err
	}
	if own, _ := r.ReadEtcd(ctx, h); own.HasQuorum() { // a member that does not answer is in no quorum
		return own, nil
	}
	return health, err
}

// awaitRule asks again what the plan asked: a member may have failed since.
func awaitRule(ctx context.Context, r *Run, h *survey.Host, effects agent.Effects, judge rule) error {
	return wait.Until(ctx, etcdTimeout, func(ctx context.Context) error {
		health, unread := r.readEtcdFor(ctx, h)
		err := judge(r, health, h, effects).Err()
		if err != nil && unread != nil {
			return unread
		}
		return err
	})
}

func unseen(name string) finding.List {
	return finding.List{finding.Errorf(name, "no member of etcd answers, so nothing shows that this one can be spared").Next("see `slipway doctor`")}
}

func checkStops(_ context.Context, r *Run, plan Plan) finding.List {
	return throughPlan(r, plan, canStop).Ignoring(r.Ignored)
}

func awaitSpareMember(ctx context.Context, r *Run, h *survey.Host, effects agent.Effects) error {
	if !effects.StopsMember || !r.hasMember(h) || finding.Ignored(r.Ignored, stopFinding) {
		return nil
	}
	return awaitRule(ctx, r, h, effects, canStop)
}

// canStop also refuses the pause that one of two members means, of which a single node only warns.
func canStop(r *Run, health etcd.Health, h *survey.Host, effects agent.Effects) finding.List {
	switch {
	case !effects.StopsMember || !r.hasMember(h):
		return nil
	case health == nil && r.lead != nil && !effects.Rescues:
		return unseen(stopFinding)
	case !health.HasQuorum() || r.Snapshot.IsOutsideEtcd(health, h): // there is no quorum to lose
		return nil
	}
	member, err := r.Snapshot.MemberOf(health, h)
	if err != nil {
		return finding.From(err)
	}
	found := health.CanStop(member.ID, "slipway")
	if len(found) > 0 && found[0].Severity == finding.Warning {
		if effects.Rescues {
			return nil
		}
		found[0].Severity = finding.Error
		found[0].Remedy = "accept the outage with --ignore-preflight-errors=" + stopFinding
		if condition.Check(condition.Join, r.Snapshot.Conditions()...).Err() == nil {
			found[0].Remedy = "first have three working control planes, and make this change afterwards; or " + found[0].Remedy
		}
	}
	return found
}

// leavingMember is the one that a task removes, or nil. It refuses a control plane whose member may be there, and cannot be found.
func (r *Run) leavingMember(health etcd.Health, h *survey.Host, effects agent.Effects) (*etcd.MemberHealth, error) {
	if !effects.RemovesMember {
		return nil, nil
	}
	if effects.Member != 0 {
		if at := slices.IndexFunc(health, func(m etcd.MemberHealth) bool { return m.ID == effects.Member }); at >= 0 {
			return &health[at], nil
		}
		return nil, nil
	}
	member, err := r.Snapshot.MemberOf(health, h)
	switch {
	case err == nil:
		return &member, nil
	case !r.hasMember(h) || r.isOutside(health, h):
		return nil, nil
	}
	return nil, err
}

// isOutside reports a host that has no part in a working etcd. Members that the run has added are not the snapshot's to account for.
func (r *Run) isOutside(health etcd.Health, h *survey.Host) bool {
	_, err := r.Snapshot.MemberOf(health, h)
	_, errBefore := r.Snapshot.MemberOf(r.Snapshot.Cluster.Etcd, h)
	return health.HasQuorum() && err != nil && (errBefore == nil || r.Snapshot.IsOutsideEtcd(r.Snapshot.Cluster.Etcd, h))
}

// concernsEtcd is false for a worker, and with someone else's etcd.
func (r *Run) concernsEtcd(h *survey.Host, effects agent.Effects) bool {
	cluster := r.Snapshot.Cluster
	mayHaveOne := h != nil && (h.ControlPlane() || h.Etcd()) && cluster != nil && cluster.Etcd != nil
	return effects.Member != 0 || r.hasMember(h) || mayHaveOne
}

func checkRemovals(_ context.Context, r *Run, plan Plan) finding.List {
	return throughPlan(r, plan, canRemove).Ignoring(r.Ignored)
}

func awaitRemovableMember(ctx context.Context, r *Run, h *survey.Host, effects agent.Effects) error {
	if !effects.RemovesMember || !r.concernsEtcd(h, effects) || finding.Ignored(r.Ignored, removalFinding) {
		return nil
	}
	return awaitRule(ctx, r, h, effects, canRemove)
}

func canRemove(r *Run, health etcd.Health, h *survey.Host, effects agent.Effects) finding.List {
	if !effects.RemovesMember || !r.concernsEtcd(h, effects) {
		return nil
	}
	if health == nil {
		return unseen(removalFinding)
	}
	member, err := r.leavingMember(health, h, effects)
	if err != nil {
		return finding.From(err)
	}
	if member == nil {
		return nil
	}
	if err := health.CanRemove(member.ID); err != nil {
		return finding.List{finding.Errorf(removalFinding, "the etcd member %s cannot be removed: %v", member.Label(), err).
			Next("first start the members that are down; if most have lost their data, restore a backup")}
	}
	return nil
}

func checkDeletions(_ context.Context, r *Run, plan Plan) finding.List {
	var copied survey.Hosts
	return throughPlan(r, plan, func(r *Run, health etcd.Health, h *survey.Host, effects agent.Effects) finding.List {
		if h == nil {
			return nil
		}
		if effects.CopiesData {
			copied = append(copied, h)
		}
		if copied.Has(h) {
			return nil
		}
		return heldElsewhere(r, health, h, effects)
	})
}

func awaitDataElsewhere(ctx context.Context, r *Run, h *survey.Host, effects agent.Effects) error {
	if !effects.DeletesData || !r.hasMember(h) || r.done.copied.Has(h) {
		return nil
	}
	return awaitRule(ctx, r, h, effects, heldElsewhere)
}

// heldElsewhere allows a deletion only while the other members are a quorum without this one.
func heldElsewhere(r *Run, health etcd.Health, h *survey.Host, effects agent.Effects) finding.List {
	if !effects.DeletesData || !r.hasMember(h) || r.isOutside(health, h) {
		return nil
	}
	// A member that stays listed without its data still counts against the quorum, so it must be removed too.
	member, err := r.Snapshot.MemberOf(health, h)
	if err == nil && effects.RemovesMember && health.CanRemove(member.ID) == nil {
		return nil
	}
	return finding.List{finding.Errorf(dataFinding, "its etcd data would be deleted, and neither a copy nor a quorum elsewhere holds it").
		Next("see `slipway etcd members`, and first start the members that are down")}
}
