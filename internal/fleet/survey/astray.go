package survey

import (
	"slices"

	"slipway/internal/etcd"
)

// DialsNoMember reports a control plane whose API server looks for etcd on other hosts, none of which has a member now.
// It has missed a recovery, or a restore.
func (s *Snapshot) DialsNoMember(h *Host) bool {
	if !s.Answers() || s.Cluster.Etcd == nil || !h.Facts.DialsElsewhere || h.Is(s.Cluster.Lead) {
		return false
	}
	if s.EtcdHosts.Any((*Host).Moves) { // the move sends it after them
		return false
	}
	// Where the operator chose those addresses, they may be names or proxies.
	spec := s.Cluster.Spec
	if spec.ForeignEtcd() || !spec.HostedEtcd() && len(s.EtcdHosts) == 0 && hasMember(h) {
		return false
	}
	return !slices.ContainsFunc(s.Cluster.Etcd, func(m etcd.MemberHealth) bool { return overlap(m.ClientURLs, h.Facts.EtcdServers) })
}

// MissedRestore reports a control plane without a member, in a cluster whose etcd a restore has brought to the control planes.
func (s *Snapshot) MissedRestore(h *Host) bool {
	return s.DialsNoMember(h) && !hasMember(h) && !s.Cluster.Spec.HostedEtcd()
}

// keepEtcdAdvice is for an etcd host of a cluster that has no control plane in the file.
func keepEtcdAdvice(h *Host) string {
	address := h.Facts.Address
	if h.Facts.AddressGone {
		address = h.Facts.Destination()
	}
	return "list the cluster's control planes; if all are lost, run `slipway restore --keep-etcd " + address + " BACKUP` on a blank one, " +
		"which keeps etcd's data as it is"
}
