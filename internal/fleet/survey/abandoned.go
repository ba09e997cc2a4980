package survey

import (
	"slices"

	"slipway/internal/pki"
	"slipway/internal/rotation"
)

// Abandoned is a rotation of the CA that a worker is in the middle of, and that no control plane has.
// A restore from before the rotation leaves that, and the worker then trusts a CA which is not the cluster's.
type Abandoned struct {
	// Keys lead to the CA that the cluster has: that one is New.
	Keys rotation.Rotation
	// Accepted is set if the kubelet's certificate is from that CA, so that the worker only has to drop the other.
	Accepted bool
}

// AbandonedOn is nil for a host that has no such rotation.
func (s *Snapshot) AbandonedOn(h *Host) *Abandoned {
	own := h.Facts.Rotation
	if h.Facts.Endpoint != nil || !own.Underway() || !own.Has(rotation.CA) {
		return nil
	}
	if !s.Answers() || !s.Trusts(h) || s.Rotation().Underway() {
		return nil
	}
	if s.hasCA(own.Pairs[rotation.CA].New) {
		return &Abandoned{Keys: own.Rotation, Accepted: own.Done >= rotation.KubeletsSwitch}
	}
	accepted := s.hasCA(own.Pairs[rotation.CA].Old) && own.Done <= rotation.KubeletsTrust
	return &Abandoned{Keys: own.Reversed(), Accepted: accepted}
}

func (s *Snapshot) hasCA(key rotation.Key) bool {
	certs, err := pki.ParseCerts(key.Public)
	return err == nil && slices.Contains(s.Cluster.Identity.CAs, pki.Pin(certs[0]))
}
