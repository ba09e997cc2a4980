package survey

import (
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/inventory"
)

// New starts a snapshot. The etcd hosts are kept apart, since nearly all that a verb does is for nodes.
func New(fleet *inventory.Fleet, hosts Hosts) *Snapshot {
	return &Snapshot{Fleet: fleet, Hosts: hosts.Except((*Host).Etcd), EtcdHosts: hosts.Where((*Host).Etcd)}
}

// All are the nodes' hosts and the etcd hosts.
func (s *Snapshot) All() Hosts { return slices.Concat(s.Hosts, s.EtcdHosts) }

// IsEtcdHost reports a machine that has begun to join this cluster's etcd, and is no node.
func (s *Snapshot) IsEtcdHost(h *Host) bool { return h.Facts.EtcdHost && s.Trusts(h) }

// EtcdVoters are the etcd hosts whose members have their vote, whether they stay or not.
func (s *Snapshot) EtcdVoters() Hosts {
	return s.EtcdHosts.Where(func(h *Host) bool { return s.IsEtcdHost(h) && s.Votes(h) })
}

// Votes reports a host that runs a member which etcd lists as a voter.
func (s *Snapshot) Votes(h *Host) bool {
	if s.Cluster == nil || len(h.Facts.PeerURLs) == 0 {
		return false
	}
	member, err := s.MemberOf(s.Cluster.Etcd, h)
	return err == nil && !member.Learner
}

// checkEtcdHosts finds the machines that are not the etcd hosts which their lines say.
func (s *Snapshot) checkEtcdHosts() (found finding.List) {
	const anew = "correct the line; or mark it `state: absent`, apply, and then list it as you want it"
	named := map[string]*Host{}
	for _, h := range s.Present().ControlPlanes() {
		named[h.Facts.Name] = h
	}
	for _, h := range s.EtcdHosts.Where((*Host).Present) {
		refuse := func(remedy, format string, args ...any) {
			found = append(found, About(finding.Errorf(HostFinding, format, args...).At(h.Place).Next("%s", remedy), h))
		}
		facts, twin := h.Facts, named[h.Facts.Name]
		switch {
		case !h.Reachable():
		case h.Line.Arch != "" && h.Line.Arch != h.Arch:
			refuse("correct its arch, and give it a bundle for "+h.Arch, "it is %s, and the file says %s", h.Arch, h.Line.Arch)
		case facts.Joined:
			refuse("correct the line; or give it back its role, mark it `state: absent`, apply, and then list it as you want it",
				"it is a node already, and a role cannot change in place")
		case facts.EtcdHost && s.Cluster == nil:
			refuse(keepEtcdAdvice(h)+"; to start anew, run `slipway reset` here, which deletes the data",
				"it has a cluster's etcd data, and no host of the file is a node of that cluster")
		case facts.EtcdHost && !s.Trusts(h):
			refuse("check the address; if that cluster can spare it, run `slipway reset` there", "it runs the etcd of another cluster")
		case facts.EtcdHost && h.Name != "" && h.Name != facts.Name:
			refuse(anew, "it is the etcd host %s already, and a name cannot change in place", facts.Name)
		case twin != nil:
			refuse("give one of them a name; if they are one machine, list it once", "its etcd member would be called %s, as that of %s", facts.Name, twin.Label())
		}
		named[facts.Name] = h
	}
	return found
}
