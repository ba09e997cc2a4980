package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Family is an IP family, spelled as Kubernetes spells it.
type Family string

// The families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// FamilyOf is an address's family.
func FamilyOf(address netip.Addr) Family {
	if address.Unmap().Is4() {
		return IPv4
	}
	return IPv6
}

// Has reports an address of this family.
func (f Family) Has(address netip.Addr) bool { return address.IsValid() && FamilyOf(address) == f }

// FamiliesOf lists the families of some ranges in their order, each once.
func FamiliesOf(ranges []netip.Prefix) []Family {
	var families []Family
	for _, prefix := range ranges {
		if family := FamilyOf(prefix.Addr()); !slices.Contains(families, family) {
			families = append(families, family)
		}
	}
	return families
}

// Families are those of the cluster's Services and pods. The first is the primary one, in which the API servers are reached.
func (n Networking) Families() []Family {
	return FamiliesOf(ranges(cmp.Or(n.ServiceSubnet, DefaultServiceSubnet) + "," + n.PodSubnet))
}

// PodFamilies are those in which each pod has an address. It is nil for a cluster that names no pod range.
func (n Networking) PodFamilies() []Family { return FamiliesOf(ranges(n.PodSubnet)) }

// NodeIPs are the addresses in NodeIP.
func (h FleetHost) NodeIPs() []string {
	if h.NodeIP == "" {
		return nil
	}
	return strings.Split(h.NodeIP, ",")
}

// FirstIP is the address in NodeIP at which the host's API server and etcd member are reached. It is empty if NodeIP is.
func (h FleetHost) FirstIP() string {
	first, _, _ := strings.Cut(h.NodeIP, ",")
	return first
}

func (r report) hostNodeIP(path string, host FleetHost) {
	listed := host.NodeIPs()
	if slices.ContainsFunc(listed, func(text string) bool { return !isIP(text) }) {
		r.fail(path, is(host.NodeIP, "which is not an IP address"),
			"write one of the host's addresses, without a mask; or for dual stack two, with a comma and no space between them")
		return
	}
	if len(listed) < 2 {
		return
	}
	first, _ := netip.ParseAddr(listed[0])
	second, _ := netip.ParseAddr(listed[1])
	switch cluster := r.file.Cluster; {
	case len(listed) > 2 || FamilyOf(first) == FamilyOf(second):
		r.fail(path, is(host.NodeIP, "but a node has only one address of each family"), "keep one IPv4 address, one IPv6 address, or one of each")
	case host.Etcd():
		r.fail(path, is(host.NodeIP, "but an etcd member has only one address"), "keep the one at which the control planes reach it")
	case cluster != nil && slices.Index(cluster.Networking.Families(), FamilyOf(second)) == 0:
		r.fail(path, is(host.NodeIP, "but the cluster's first service range is %s", FamilyOf(second)), "put that address first")
	}
}
