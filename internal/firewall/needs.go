package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
)

// Audience is who may reach a port.
type Audience int

// The audiences, from the widest.
const (
	Anyone Audience = iota
	Nodes
	// ControlPlanes includes the etcd hosts.
	ControlPlanes
)

// Port is one port, or a range, on which a node listens.
type Port struct {
	Protocol    string
	First, Last int
	From        Audience
}

func (p Port) numbers(separator string) string {
	if p.First == p.Last {
		return strconv.Itoa(p.First)
	}
	return fmt.Sprintf("%d%s%d", p.First, separator, p.Last)
}

// Needs is what one node's firewall must let through.
type Needs struct {
	// Addresses are the node's own. The other nodes arrive at their interfaces.
	Addresses []netip.Addr
	Ports     []Port
	// Pods may reach the host, and their traffic is forwarded.
	Pods []netip.Prefix
	// OtherNetwork means that the pod network's ports are unknown, so the nodes may send anything.
	OtherNetwork bool
	// ControlPlane and EtcdHost both dial the etcd hosts. An etcd host is no node, and has no pods.
	ControlPlane, EtcdHost bool
	// IPv4 and IPv6 are the families that the cluster uses.
	IPv4, IPv6 bool
}

// Unknowns say what the rules cannot know, for whoever reviews them.
func (n Needs) Unknowns() (notes []string) {
	if n.OtherNetwork {
		notes = append(notes, "slipway does not know the pod network's ports, so the nodes may send each other anything")
	}
	if len(n.Pods) == 0 && !n.EtcdHost {
		notes = append(notes, "no rule lets the pods through, since networking.podSubnet does not say which addresses they have")
	}
	return notes
}

// Peers are the addresses behind the audiences. Nodes includes the control planes, and not the etcd hosts.
type Peers struct{ Nodes, ControlPlanes, EtcdHosts []netip.Prefix }

// sources leaves out the addresses of a family that the cluster does not use.
func (n Needs) sources(from Audience, peers Peers) []netip.Prefix {
	all := peers.Nodes
	switch {
	case from == ControlPlanes && n.OtherNetwork: // the nodes may send anything
		all = peers.EtcdHosts
	case from == ControlPlanes:
		all = slices.Concat(peers.ControlPlanes, peers.EtcdHosts)
	}
	return slices.DeleteFunc(slices.Clone(all), func(source netip.Prefix) bool {
		return source.Addr().Is4() && !n.IPv4 || source.Addr().Is6() && !n.IPv6
	})
}

// destinations are what the host dials, for a firewall that also filters what goes out.
func (n Needs) destinations(peers Peers) []netip.Prefix {
	all := slices.Concat(peers.Nodes, n.Pods)
	switch {
	case n.EtcdHost:
		all = slices.Concat(peers.ControlPlanes, peers.EtcdHosts)
	case n.ControlPlane:
		all = append(all, peers.EtcdHosts...)
	}
	return n.sources(Nodes, Peers{Nodes: all})
}

// portsFor are the ports of one audience that need a rule of their own.
func (n Needs) portsFor(from Audience) []Port {
	if n.OtherNetwork && from == Nodes {
		return nil
	}
	ports := slices.DeleteFunc(slices.Clone(n.Ports), func(port Port) bool { return port.From != from })
	slices.SortStableFunc(ports, func(a, b Port) int { return a.First - b.First })
	return slices.Compact(ports)
}

// smallestBlock is the fewest addresses, as a power of two, that are written as a block. A small fleet's rules then name its hosts.
const smallestBlock = 3

// Blocks covers these addresses and no other. Neighbours become one block, since each source costs a rule for each port.
func Blocks(addresses []netip.Addr) []netip.Prefix {
	sorted := slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare))
	var blocks []netip.Prefix
	for len(sorted) > 0 {
		first := sorted[0]
		block, size := netip.PrefixFrom(first, first.BitLen()), 1
		for bits := smallestBlock; 1<<bits <= len(sorted); bits++ {
			wider := netip.PrefixFrom(first, first.BitLen()-bits)
			if wider != wider.Masked() || !wider.Contains(sorted[1<<bits-1]) {
				break
			}
			block, size = wider, 1<<bits
		}
		blocks, sorted = append(blocks, block), sorted[size:]
	}
	return blocks
}

// sourceText is a source as both firewalls print it.
func sourceText(source netip.Prefix) string {
	if source.IsSingleIP() {
		return source.Addr().String()
	}
	return source.Masked().String()
}
