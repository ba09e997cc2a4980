package survey

import (
	"fmt"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
)

// Host is a line of the file, and what its machine has said.
type Host struct {
	*inventory.Line
	// Unreachable says why the machine has said nothing.
	Unreachable error
	Facts       agent.Facts
	// System and Arch are as Go names them.
	System, Arch string
	// Families are those of Snapshot.Families, in which its node needs an address.
	Families []config.Family
	// Reported is the first address of its Node. It is empty if it has none, or the API does not answer.
	Reported string
	// LeftOut is set on a host that --hosts and --pool do not name.
	LeftOut bool
}

// Is also knows a host in a later snapshot.
func (h *Host) Is(other *Host) bool { return other != nil && h.Line == other.Line }

// Reachable reports a host that has answered.
func (h *Host) Reachable() bool { return h.Unreachable == nil }

// Chosen reports a host that the run is for.
func (h *Host) Chosen() bool { return !h.LeftOut }

// Present reports a host that is to be in the cluster.
func (h *Host) Present() bool { return !h.Absent() }

// Hosts keep the file's order unless told otherwise. No method changes the list that it is called on.
type Hosts []*Host

// Where keeps the hosts that match.
func (hs Hosts) Where(match func(*Host) bool) Hosts {
	var kept Hosts
	for _, h := range hs {
		if match(h) {
			kept = append(kept, h)
		}
	}
	return kept
}

// Except drops the hosts that match.
func (hs Hosts) Except(match func(*Host) bool) Hosts {
	return hs.Where(func(h *Host) bool { return !match(h) })
}

// Any reports whether a host matches.
func (hs Hosts) Any(match func(*Host) bool) bool { return slices.ContainsFunc(hs, match) }

// Has reports whether a host is in the list.
func (hs Hosts) Has(h *Host) bool { return hs.Any(h.Is) }

// MoveToFront puts the hosts that match before the others.
func (hs Hosts) MoveToFront(match func(*Host) bool) Hosts {
	return append(hs.Where(match), hs.Except(match)...)
}

// ControlPlanes goes by the file's roles.
func (hs Hosts) ControlPlanes() Hosts { return hs.Where((*Host).ControlPlane) }

// Workers goes by the file's roles.
func (hs Hosts) Workers() Hosts { return hs.Except((*Host).ControlPlane).Except((*Host).Etcd) }

// Labels names the hosts in a message.
func (hs Hosts) Labels() string {
	names := make([]string, len(hs))
	for i, h := range hs {
		names[i] = h.Label()
	}
	const shown = 10
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// IfGone ends the advice about a host that does not answer.
const IfGone = "; if it is gone for good, mark it `state: absent`"

// IfMoved comes before that, for a host that cannot be logged in to.
const IfMoved = "; if it has a new address, put that in its line"

// About says on which hosts something was found.
func About(f finding.Finding, hosts ...*Host) finding.Finding {
	if f.Name == "EtcdMemberDown" || f.Name == "ControlPlaneNodesReady" { // the host's own advice is for a cluster without a file
		f.Remedy = "start it again" + IfGone + "; `slipway apply` then takes it out"
	}
	if len(hosts) > 0 {
		f.Summary = Hosts(hosts).Labels() + ": " + f.Summary
	}
	return f
}
