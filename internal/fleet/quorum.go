package fleet

import (
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/finding"
)

// guardQuorum refuses a plan in which etcd would be short of members at any point.
func (s *state) guardQuorum(p Plan) finding.List {
	if s.cluster == nil || s.cluster.etcd == nil {
		return nil
	}
	health := slices.Clone(s.cluster.etcd)
	for _, step := range p.Steps() {
		var found finding.List
		switch step.Action {
		case Forget, Remove:
			if _, member := s.remains(step.host); member != nil {
				found = canRemove(health, *member)
				health = filter(health, func(m etcd.MemberHealth) bool { return m.ID != member.ID })
			}
		case Join:
			if step.host.ControlPlane() {
				health = append(health, etcd.MemberHealth{Member: etcd.Member{ID: etcd.ID(len(health) + 1), Name: step.host.facts.Name}})
			}
		default:
			if step.restartsEtcd {
				found = canRestart(health, step.host.facts.Name)
			}
		}
		if len(found) > 0 {
			return finding.List{about(found[0], step.host)}
		}
	}
	return nil
}

const quorumFinding = "EtcdQuorum"

func canRemove(health etcd.Health, member etcd.MemberHealth) finding.List {
	if err := health.CanRemove(member.ID); err != nil {
		return finding.List{finding.Errorf(quorumFinding, "its etcd member cannot be removed: %v", err).
			Next("first start the members that are down; if most have lost their data, restore a backup")}
	}
	return nil
}

// canRestart passes a lone member, which has no other way, and one that is down already.
func canRestart(health etcd.Health, name string) finding.List {
	voters := filter(health, func(m etcd.MemberHealth) bool { return !m.Learner })
	others := filter(voters, func(m etcd.MemberHealth) bool { return m.Name != name && m.Problem == "" })
	if down := slices.ContainsFunc(voters, func(m etcd.MemberHealth) bool { return m.Name == name && m.Problem != "" }); down || len(voters) == 1 || len(others) > len(voters)/2 {
		return nil
	}
	return finding.List{finding.Errorf(quorumFinding, "while its etcd member restarts only %d of %d would work, which is no quorum", len(others), len(voters)).
		Next("first have three working control planes, and make this change afterwards; or accept the outage with --ignore-preflight-errors=%s", quorumFinding)}
}
