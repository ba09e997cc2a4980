// Package identity tells one cluster from another, through rotations of its CA.
package identity

import "slices"

// Cluster is all that is known of which cluster something belongs to.
type Cluster struct {
	// UID is that of the namespace kube-system. It never changes, but a node knows it only once slipway has told it.
	UID string
	// CAs are the pins of the CAs that are trusted now, and FormerCAs of those that a rotation has dropped.
	CAs, FormerCAs []string
}

// Same reports whether two descriptions are of one cluster. Two clusters may share a CA, so the UID decides where both have one.
func (c Cluster) Same(other Cluster) bool {
	if c.UID != "" && other.UID != "" {
		return c.UID == other.UID
	}
	return overlap(slices.Concat(c.CAs, c.FormerCAs), slices.Concat(other.CAs, other.FormerCAs))
}

// SharesCA is false for a part of the same cluster that has missed a rotation.
func (c Cluster) SharesCA(other Cluster) bool { return overlap(c.CAs, other.CAs) }

func overlap(some, others []string) bool {
	return slices.ContainsFunc(some, func(pin string) bool { return slices.Contains(others, pin) })
}
