package config

import (
	"net/netip"
	"slices"

	"slipway/internal/condition"
	podranges "slipway/internal/ranges"
)

// PodRangeChange is slipway's note of a change of podSubnet for which the Nodes are made anew.
// While it is there, the controller managers give out no ranges, and pods may have addresses of either list.
type PodRangeChange struct {
	// From is the podSubnet that the Nodes leave.
	From string `json:"from"`
	// To is the podSubnet that they get.
	To string `json:"to"`
	// NodesDone says that every Node has its new ranges, so that flannel can serve an IP family which they have gained.
	NodesDone bool `json:"nodesDone,omitempty"`
}

// Lists are From and To.
func (c PodRangeChange) Lists() (from, to podranges.List) {
	return podranges.ListOf(c.From), podranges.ListOf(c.To)
}

// Condition describes the change. A nil one is that of which only a control plane's manifest tells.
func (c *PodRangeChange) Condition() condition.Present {
	if c == nil {
		return condition.ChangingRanges("the pod range")
	}
	return condition.ChangingRanges("the pod range from " + c.From + " to " + c.To)
}

// FlannelNetworks are flannel's ranges on a Node that has been made anew, and on one that has not.
// flanneld takes one range for each IP family, and does not see a Node that lacks one of its families.
func (c PodRangeChange) FlannelNetworks() (current, former podranges.List) {
	from, to := c.Lists()
	if c.NodesDone {
		return to, to
	}
	for _, next := range to.InFamiliesOf(from) {
		old, _ := from.OfFamily(next)
		switch {
		case podranges.Within(old, next):
			old = next
		case podranges.Within(next, old):
			next = old
		}
		current, former = append(current, next), append(former, old)
	}
	return current, former
}

// FlannelNetworks are both the pod ranges, unless those are changing.
func (s *Spec) FlannelNetworks() (current, former podranges.List) {
	if change := s.Settings.PodRangeChange; change != nil {
		return change.FlannelNetworks()
	}
	return s.PodRanges(), s.PodRanges()
}

// PodRangesInUse are those in which a pod may have an address: during a change, the old ones too.
func (s *Spec) PodRangesInUse() []netip.Prefix {
	inUse := s.PodRanges()
	if change := s.Settings.PodRangeChange; change != nil {
		for _, prefix := range podranges.ListOf(change.From, change.To) {
			if !slices.Contains(inUse, prefix) {
				inUse = append(inUse, prefix)
			}
		}
	}
	return inUse
}

// NodeMask is the mask of each node's part of a pod range.
func (s *Spec) NodeMask(pods netip.Prefix) int {
	mask, _, _ := s.nodeMask(pods) // validation reports one that is no number
	return mask
}

// localByNodeMark is in a field that kube-proxy does not read in its NodeCIDR mode. It tells slipway's use of that mode from a user's.
const localByNodeMark = "slipway"

// changePodRanges sets the note, and has kube-proxy follow the pod ranges.
func (s *Spec) changePodRanges(running *Spec, f *File) {
	change := running.Settings.PodRangeChange
	if f.PodRangeChange != nil {
		change = f.PodRangeChange
	}
	if change != nil && *change == (PodRangeChange{}) {
		change = nil
	}
	s.Settings.PodRangeChange = change

	markPath := []string{"detectLocal", "interfaceNamePrefix"}
	mode := s.KubeProxy.String("detectLocalMode")
	if change != nil {
		// clusterCIDR has room for one range of a family, and kube-proxy would hide the address of each pod in the other.
		if mode == "" || mode == "ClusterCIDR" {
			s.KubeProxy = s.KubeProxy.With("NodeCIDR", "detectLocalMode").With(localByNodeMark, markPath...)
		}
		return
	}
	if mode == "NodeCIDR" && s.KubeProxy.String(markPath...) == localByNodeMark {
		s.KubeProxy = s.KubeProxy.With("", "detectLocalMode").With("", markPath...)
	}
	changed := running.Settings.PodRangeChange != nil || !slices.Equal(running.PodRanges(), s.PodRanges())
	if changed && f.KubeProxy == nil {
		s.KubeProxy = s.KubeProxy.With(s.Cluster.Networking.PodSubnet, "clusterCIDR")
	}
}
