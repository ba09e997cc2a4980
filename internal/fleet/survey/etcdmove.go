package survey

import (
	"slices"
	"strings"

	"slipway/internal/etcd"
	"slipway/internal/finding"
)

// HostedEtcd reports a cluster that stores its etcd as being on hosts of its own.
func (s *Snapshot) HostedEtcd() bool { return s.Answers() && s.Cluster.Spec.HostedEtcd() }

// MidMove are the hosts on which a move of etcd is half done: those that have a part in etcd where the stored config has none,
// the control planes that dial the wrong place, and the etcd hosts whose members do not vote.
func (s *Snapshot) MidMove() Hosts {
	if !s.Answers() {
		return nil
	}
	hosted := s.HostedEtcd()
	controlPlanes := s.Serving().Where(func(h *Host) bool {
		return hosted && (hasMember(h) || !h.Facts.DialsElsewhere) || h.Facts.Retiring
	})
	etcdHosts := s.EtcdHosts.Where(func(h *Host) bool { return s.IsEtcdHost(h) && (!hosted || !s.Votes(h)) })
	return append(controlPlanes, etcdHosts...)
}

// UnlistedMembers are those on etcd hosts for which no line of the file stands.
func (s *Snapshot) UnlistedMembers() etcd.Health {
	if !s.HostedEtcd() {
		return nil
	}
	hosts := slices.Concat(s.Hosts.ControlPlanes(), s.EtcdHosts, s.Skipped)
	return slices.DeleteFunc(slices.Clone(s.Cluster.Etcd), func(member etcd.MemberHealth) bool {
		return hosts.Any(func(h *Host) bool {
			own, err := s.MemberOf(s.Cluster.Etcd, h)
			return err == nil && own.ID == member.ID || slices.Contains(PeerHosts(member.Member), h.Facts.Address)
		})
	})
}

// CheckEtcdPlace warns of a move that is half done, and of etcd hosts that the file lacks.
func (s *Snapshot) CheckEtcdPlace() (found finding.List) {
	if hosts := s.MidMove(); len(hosts) > 0 {
		found = append(found, About(finding.Warnf("EtcdMove", "a move of etcd, or the join of a member, is unfinished").Next("finish it with `slipway apply`"), hosts...))
	}
	for _, member := range s.UnlistedMembers() {
		found = append(found, finding.Warnf("FleetUnlisted", "the host of the etcd member %s is not in the file", member.Label()).Next("%s", HowToList(member.Member)))
	}
	return found
}

// HowToList is the advice for a member whose etcd host is not in the file.
func HowToList(member etcd.Member) string {
	return "list " + strings.Join(PeerHosts(member), ", ") + " with `role: etcd`" + IfGone + " and apply"
}
