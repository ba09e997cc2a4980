package agent

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/node/objects"
)

// This file is the one place that decides which addresses a fleet's host has in its cluster.

const nodeIPFlag = "node-ip"

// addressOf is where a new node is reached by the others. It is empty on a host with no route.
// families are the cluster's, and nil while they are not known.
func addressOf(listed config.FleetHost, families []config.Family) string {
	if listed.NodeIP != "" {
		return listed.FirstIP()
	}
	found := routedAddress()
	if dialled, err := netip.ParseAddr(listed.Address); err == nil && dialled.IsGlobalUnicast() && host.HasAddress(listed.Address) {
		found = dialled.String()
	}
	return InPrimaryFamily(listed, found, otherAddress(listed, found), families)
}

// InPrimaryFamily chooses between a host's two addresses. SSH may reach it in another family than the cluster's own.
// An etcd member needs only to be reached, in whichever family.
func InPrimaryFamily(listed config.FleetHost, found, other string, families []config.Family) string {
	if listed.NodeIP != "" || listed.Etcd() || len(families) == 0 || !isOf(families[0], other) {
		return found
	}
	return other
}

// otherAddress is the host's in the family that address is not of. It is empty if the host has none.
// The same interface comes first, because flannel tunnels both families through one.
func otherAddress(listed config.FleetHost, address string) string {
	if named := listed.NodeIPs(); len(named) == 2 {
		return named[1]
	}
	own, err := netip.ParseAddr(address)
	if err != nil {
		return ""
	}
	ipv4, ipv6 := host.DefaultAddresses()
	for _, candidate := range slices.Concat(host.SourceAddresses(own), host.SourceAddresses(ipv4), host.SourceAddresses(ipv6)) {
		if candidate.IsValid() && config.FamilyOf(candidate) != config.FamilyOf(own) && !host.IsTemporary(candidate) {
			return candidate.String()
		}
	}
	return ""
}

// routedAddress is the one that a kubelet takes unaided.
func routedAddress() string {
	if routed := cmp.Or(host.DefaultAddresses()); routed.IsValid() {
		return routed.String()
	}
	return ""
}

func isOf(family config.Family, address string) bool {
	parsed, _ := netip.ParseAddr(address) // no family has what does not parse
	return family.Has(parsed)
}

// families are those that the cluster is to have.
func (c Config) families() []config.Family {
	if c.Cluster != nil {
		return c.Cluster.Networking.Families()
	}
	return c.Families
}

func (c Config) address() string { return addressOf(c.Host, c.families()) }

// nodeIP is the kubelet's flag for the node at an address. A kubelet reports a second family only if the flag names it.
func (c Config) nodeIP(address string, args []config.Arg) string {
	other := otherAddress(c.Host, address)
	_, inCloud := config.ArgValue(slices.Concat(args, cmp.Or(c.file().Settings, &config.Settings{}).ClusterKubeletArgs), objects.CloudProvider)
	named := len(c.Host.NodeIPs()) == 2
	if other == "" || !named && (len(c.families()) < 2 || inCloud || c.Host.Etcd()) {
		return address
	}
	return address + "," + other
}

// newKubeletArgs leaves the flag out where the kubelet finds the same address unaided. It prefers IPv4, by the host's name too.
func (c Config) newKubeletArgs() []config.Arg {
	wanted := c.nodeIP(c.address(), c.Host.KubeletExtraArgs)
	if wanted == routedAddress() && isOf(config.IPv4, wanted) {
		return c.Host.KubeletExtraArgs
	}
	return withNodeIP(c.Host.KubeletExtraArgs, wanted)
}

// runningKubeletArgs is nil where the kubelet keeps the flags that it has. It keeps its addresses unless the file names others.
func (c Config) runningKubeletArgs(running []config.Arg) []config.Arg {
	args := c.Host.KubeletExtraArgs
	had, _ := config.ArgValue(running, nodeIPFlag)
	now := cmp.Or(had, routedAddress())
	if had == "" && host.HasAddress(c.Reported) { // the kubelet may have found another address by the host's name
		now = c.Reported
	}
	first, second, _ := strings.Cut(now, ",")
	wanted := now
	switch asked := c.Host.FirstIP(); {
	case len(c.Host.NodeIPs()) == 2:
		wanted = c.Host.NodeIP
	case asked != "" && asked != first:
		wanted = c.nodeIP(asked, running)
	case c.DropsFamily:
		wanted = first
	case !host.HasAddress(second):
		if both := c.nodeIP(first, running); both != first {
			wanted = both
		}
	}
	if wanted == now {
		if args == nil {
			return nil
		}
		return withNodeIP(args, had)
	}
	if args == nil {
		args = slices.DeleteFunc(slices.Clone(running), func(arg config.Arg) bool { return arg.Name == nodeIPFlag })
	}
	return withNodeIP(args, wanted)
}

func withNodeIP(args []config.Arg, address string) []config.Arg {
	if _, set := config.ArgValue(args, nodeIPFlag); set || address == "" {
		return args
	}
	return append(slices.Clone(args), config.Arg{Name: nodeIPFlag, Value: address})
}
