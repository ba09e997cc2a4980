package survey

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/node"
)

// NameInUse reports a node name that a host which stays is using.
func (s *Snapshot) NameInUse(name string) bool {
	return s.Hosts.Any(func(h *Host) bool {
		return h.Facts.Name == name && h.Present() && (h.Facts.Joined || h.Facts.Began(node.Join))
	})
}

// NodeOf finds a host's Node, even when the host is past telling its own name. It gives nil if there is none.
func (s *Snapshot) NodeOf(h *Host) *corev1.Node {
	if s.Cluster == nil || h.Etcd() {
		return nil
	}
	if h.Present() && s.IsMember(h) {
		return s.Node(h.Facts.Name)
	}
	for i := range s.Cluster.Nodes {
		candidate := &s.Cluster.Nodes[i]
		if s.isKnownAs(h, candidate) && !s.NameInUse(candidate.Name) {
			return candidate
		}
	}
	return nil
}

func (s *Snapshot) isKnownAs(h *Host, candidate *corev1.Node) bool {
	switch {
	case s.IsMember(h):
		return candidate.Name == h.Facts.Name
	case h.Name != "":
		return candidate.Name == h.Name
	}
	return strings.EqualFold(candidate.Name, h.Address) || overlap(Addresses(candidate), listedAddresses(h))
}

func listedAddresses(h *Host) []string { return append(h.NodeIPs(), h.Address, h.Facts.Address) }

func overlap(some, others []string) bool {
	return slices.ContainsFunc(some, func(text string) bool { return text != "" && slices.Contains(others, text) })
}

// PeerHosts are the addresses at which the others reach a member.
func PeerHosts(member etcd.Member) []string {
	var hosts []string
	for _, peer := range member.PeerURLs {
		hosts = append(hosts, config.HostOf(peer))
	}
	return hosts
}

// MemberOf is the one way to find a host's etcd member. It refuses when it finds none.
//
// A node names its member's ID or peer URLs. Any other host is known by its addresses, and last by its Node's name:
// a member is called whatever --name says.
func (s *Snapshot) MemberOf(health etcd.Health, h *Host) (etcd.MemberHealth, error) {
	var at int
	if s.IsMember(h) || s.IsEtcdHost(h) && hasMember(h) {
		at = slices.IndexFunc(health, h.runsMember)
	} else {
		at = s.indexOfRemains(health, h)
	}
	if at < 0 {
		return etcd.MemberHealth{}, finding.Errorf(etcd.QuorumFinding, "etcd has no member at this host's address").
			Next("see `slipway etcd members`; after a recovery, `slipway etcd recover` joins it again")
	}
	return health[at], nil
}

// runsMember goes by the ID where the host has told it: a peer URL may have passed to another host.
func (h *Host) runsMember(m etcd.MemberHealth) bool {
	if h.Facts.MemberID != 0 {
		return m.ID == h.Facts.MemberID
	}
	return overlap(m.PeerURLs, h.Facts.PeerURLs)
}

func (s *Snapshot) indexOfRemains(health etcd.Health, h *Host) int {
	addresses, name := listedAddresses(h), h.Name
	if own := s.NodeOf(h); own != nil {
		addresses, name = append(addresses, Addresses(own)...), own.Name
	}
	// The address or the name may have passed to a host that stays.
	others := s.All().Except(h.Is)
	isFree := func(m etcd.MemberHealth) bool {
		return !others.Any(func(other *Host) bool {
			joining := other.Present() && other.Facts.Began(node.Join) && slices.Contains(PeerHosts(m.Member), other.Facts.Address)
			return joining || other.runsMember(m)
		})
	}
	at := slices.IndexFunc(health, func(m etcd.MemberHealth) bool { return overlap(PeerHosts(m.Member), addresses) && isFree(m) })
	if at < 0 && name != "" && !s.NameInUse(name) {
		at = slices.IndexFunc(health, func(m etcd.MemberHealth) bool { return m.Name == name && isFree(m) })
	}
	return at
}

// IsOutsideEtcd reports that each of the members is seen to be another machine's.
// That a host's member is not found does not show this: its peer URL may have been changed.
func (s *Snapshot) IsOutsideEtcd(health etcd.Health, h *Host) bool {
	if _, err := s.MemberOf(health, h); err == nil || len(health) == 0 {
		return false
	}
	others := slices.Concat(s.All(), s.Skipped).Except(h.Is)
	unlisted := s.Unlisted()
	for _, member := range health {
		ofHost := others.Any(func(other *Host) bool {
			own, err := s.MemberOf(health, other)
			return err == nil && own.ID == member.ID
		})
		ofNode := slices.ContainsFunc(unlisted, func(n corev1.Node) bool { return overlap(Addresses(&n), PeerHosts(member.Member)) })
		if !ofHost && !ofNode {
			return false
		}
	}
	return true
}

// HasLostItsMember reports a control plane whose API server cannot work until it has joined etcd again.
func (s *Snapshot) HasLostItsMember(h *Host) bool {
	needsIt := hasMember(h) && h.Facts.Endpoint != nil && !h.Facts.DialsElsewhere
	return h.Facts.Rejoining || s.Answers() && needsIt && s.IsOutsideEtcd(s.Cluster.Etcd, h) || s.DialsNoMember(h)
}

// Remains are what the cluster still has of a host. Either may be nil.
func (s *Snapshot) Remains(h *Host) (*corev1.Node, *etcd.MemberHealth) {
	member, err := s.MemberOf(s.Cluster.Etcd, h)
	if err != nil {
		return s.NodeOf(h), nil
	}
	return s.NodeOf(h), &member
}

// Dead are the absent hosts that cannot be reset, and that the cluster still has.
func (s *Snapshot) Dead() Hosts {
	return s.All().Where(func(h *Host) bool {
		if h.Present() || s.Trusts(h) {
			return false
		}
		own, member := s.Remains(h)
		return own != nil || member != nil
	})
}
