package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/wait"
)

// etcdEffect is what a step does to its host's member.
type etcdEffect int

const (
	leavesEtcdAlone etcdEffect = iota
	restartsMember
	addsMember
	removesMember
)

// Each guard has a name of its own: whoever accepts a pause has not accepted the loss of the quorum for good.
const restartFinding, removalFinding = "EtcdQuorum", "EtcdMemberRemoval"

// guardQuorum refuses a plan in which etcd would be short of members at any point.
func (s *state) guardQuorum(p Plan) (found finding.List) {
	if s.cluster == nil || s.cluster.etcd == nil {
		return nil
	}
	note := func(step Step, objections ...finding.Finding) {
		for _, f := range objections {
			if !slices.ContainsFunc(found, func(earlier finding.Finding) bool { return earlier.Name == f.Name }) {
				found = append(found, about(f, step.host))
			}
		}
	}
	health := slices.Clone(s.cluster.etcd)
	for _, step := range p.Steps() {
		switch step.etcd {
		case leavesEtcdAlone:
		case restartsMember:
			note(step, canRestart(health, step.host)...)
		case addsMember:
			health = append(health, etcd.MemberHealth{Member: etcd.Member{ID: etcd.ID(len(health) + 1), Name: step.host.facts.Name}})
		case removesMember:
			if _, member := s.remains(step.host); member != nil {
				if err := health.CanRemove(member.ID); err != nil {
					note(step, finding.Errorf(removalFinding, "its etcd member cannot be removed: %v", err).
						Next("first start the members that are down; if most have lost their data, restore a backup"))
				}
				health = filter(health, func(m etcd.MemberHealth) bool { return m.ID != member.ID })
			}
		}
	}
	return found
}

// memberOf finds a host's member by its peer URLs. Its name is whatever --name says.
func memberOf(health etcd.Health, h *host) (etcd.Member, error) {
	member, listed := health.Members().WithPeerURL(h.facts.PeerURLs...)
	if !listed {
		return member, finding.Errorf(restartFinding, "etcd has no member at its address").Next("see `slipway etcd members`")
	}
	return member, nil
}

// canRestart also refuses the pause that one of two members means, of which a single node only warns.
func canRestart(health etcd.Health, h *host) finding.List {
	member, err := memberOf(health, h)
	if err != nil {
		return finding.From(err)
	}
	found := health.CanStop(member.ID, "slipway")
	if len(found) > 0 && found[0].Severity == finding.Warning {
		found[0].Severity = finding.Error
		found[0].Remedy = "first have three working control planes, and make this change afterwards; or accept the outage with --ignore-preflight-errors=" + restartFinding
	}
	return found
}

// etcdPatience lets the member that restarted before this one catch up.
const etcdPatience = 30 * time.Second

// awaitSpareMember asks again what the plan asked: a member may have failed since.
func awaitSpareMember(ctx context.Context, e *execution, step Step) error {
	if len(e.cluster.etcd) <= 1 || finding.Ignored(e.Ignored, restartFinding) {
		return nil
	}
	return wait.Until(ctx, etcdPatience, func(ctx context.Context) error {
		health, err := e.cluster.etcdHealth(ctx)
		return cmp.Or(err, canRestart(health, step.host).Err())
	})
}

// awaitOwnMember waits until the host's member works again. Its API server may be ready before that.
func awaitOwnMember(ctx context.Context, e *execution, step Step) error {
	if e.cluster.etcd == nil {
		return nil
	}
	return e.notReady(wait.Until(ctx, readyPatience, func(ctx context.Context) error {
		health, err := step.host.etcdHealth(ctx)
		if err != nil {
			return err
		}
		member, err := memberOf(health, step.host)
		if err == nil && !health.Works(member.ID) {
			return errors.New("its etcd member does not work")
		}
		return err
	}))
}
