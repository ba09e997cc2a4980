package survey

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
)

// Moves reports a host that the file wants at another address than the one it runs at.
func (h *Host) Moves() bool { return h.Facts.Moves() }

// Leaves is the address that a host is giving up, or has given up in a move that is unfinished. It is "" for a host that stays.
func (h *Host) Leaves() string {
	had := []string{h.Facts.Address}
	if record := h.Facts.Move; record != nil { // the file may have gone back since, so either end may be the one
		had = append(had, record.From, record.To)
	}
	for _, address := range had {
		if address != h.Facts.Destination() {
			return address
		}
	}
	return ""
}

// Has reports an address of the machine.
func (h *Host) Has(address string) bool { return slices.Contains(h.Facts.OwnAddresses, address) }

// Displaced reports a host that lost its old address before the cluster had followed it to another.
func (h *Host) Displaced() bool {
	return h.Facts.AddressGone || h.Facts.Move != nil && h.Leaves() != "" && !h.Has(h.Leaves())
}

// Placed are the nodes and the etcd hosts whose addresses the cluster follows.
// One that is to leave counts once it is cut off, since it can be neither drained nor taken out of etcd before it is back.
func (s *Snapshot) Placed() Hosts {
	return append(s.Working(), s.EtcdHosts.Where(s.IsEtcdHost)...).Where(func(h *Host) bool {
		if h.Present() || !h.Facts.AddressGone && h.Facts.Move == nil {
			return h.Present()
		}
		own, member := s.Remains(h)
		return !s.NameInUse(h.Facts.Name) && (own != nil || member != nil || !s.Answers())
	})
}

// ServersDisplaced reports that a control plane or an etcd host is displaced. That explains a lost quorum, and a member that is down.
func (s *Snapshot) ServersDisplaced() bool {
	return s.Placed().Where((*Host).RunsControlPlane).Any((*Host).Displaced)
}

// ChangingAddresses is empty unless a host has lost its address or is part way to another.
// A move that the file only asks for is no condition, since the cluster works as it did.
func (s *Snapshot) ChangingAddresses() []condition.Present {
	var evidence []string
	for _, h := range s.Placed() {
		switch facts := h.Facts; {
		case facts.AddressGone && h.Moves():
			evidence = append(evidence, h.Label()+" no longer has "+facts.Address+", and is to run at "+facts.Wanted)
		case facts.AddressGone:
			evidence = append(evidence, h.Label()+" no longer has "+facts.Address)
		case facts.Move != nil:
			evidence = append(evidence, h.Label()+" "+facts.Move.String())
		case facts.Regrouping:
			evidence = append(evidence, "the etcd member of "+h.Label()+" has not finished finding the others at their new addresses")
		}
	}
	if evidence == nil {
		return nil
	}
	return []condition.Present{condition.ChangingAddresses(evidence...)}
}

// followNodes completes the facts of the workers whose files name no address. Only its Node tells where such a one runs.
func (s *Snapshot) followNodes() {
	for _, h := range s.Hosts.Where(func(h *Host) bool { return h.Facts.FindsAddress && s.IsMember(h) }) {
		own := s.Node(h.Facts.Name)
		if own == nil || own.Spec.ProviderID != "" { // a cloud's controller sets the addresses
			continue
		}
		reported := InternalIPs(own)
		switch {
		case len(reported) == 0:
		case slices.Contains(reported, h.Facts.Wanted) && h.Has(h.Facts.Wanted):
			h.Facts.Address = h.Facts.Wanted
		case !slices.ContainsFunc(reported, h.Has):
			h.Facts.Address, h.Facts.AddressGone = reported[0], true
		}
	}
}

// InternalIPs are the addresses at which the cluster reaches a Node.
func InternalIPs(n *corev1.Node) (addresses []string) {
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}
