package survey

import (
	"slipway/internal/config"
	"slipway/internal/fleet/agent"
)

// Families are the IP families that the cluster is to have: the file's, else those that it has. It is nil if neither says.
func (s *Snapshot) Families() []config.Family {
	switch {
	case s.Fleet != nil && s.Fleet.File.Cluster != nil:
		return s.Fleet.File.Cluster.Networking.Families()
	case s.Answers():
		return s.Cluster.Spec.Cluster.Networking.Families()
	}
	return nil
}

// chooseFamilies puts each new host's address in the cluster's primary family. A host is looked at before that is known.
func (s *Snapshot) chooseFamilies() {
	families := s.Families()
	for _, h := range s.All() {
		h.Families = families
		if own := s.Node(h.Facts.Name); own != nil && s.IsMember(h) && len(Addresses(own)) > 0 {
			h.Reported = Addresses(own)[0]
		}
		facts := &h.Facts
		if !facts.Joined && agent.InPrimaryFamily(h.FleetHost, facts.Address, facts.OtherAddress, families) != facts.Address {
			facts.Address, facts.OtherAddress = facts.OtherAddress, facts.Address
		}
	}
}
