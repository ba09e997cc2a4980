package agent

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/kubeletsetup"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/op/etcdhost"
)

// Moves reports a node or an etcd host that the file wants at another address than the one it runs at.
func (f Facts) Moves() bool { return f.Wanted != "" && f.Wanted != f.Address }

// Destination is the address that the host has once the file is applied.
func (f Facts) Destination() string { return cmp.Or(f.Wanted, f.Address) }

// addKubeletAddress reads a worker's from its files. Without node-ip, a kubelet follows the default route.
func (f *Facts) addKubeletAddress() {
	named := firstNodeIP(kubeletsetup.ReadService(kubeletsetup.Through(os.ReadFile)).Args())
	f.Address, f.FindsAddress = cmp.Or(named, routedAddress()), named == ""
}

// firstNodeIP is "" for flags that name none. An unspecified address only chooses a family.
func firstNodeIP(flags []config.Arg) string {
	named, _ := config.ArgValue(flags, nodeIPFlag)
	first, _, _ := strings.Cut(named, ",")
	if address, err := netip.ParseAddr(first); err == nil && address.IsGlobalUnicast() {
		return address.String()
	}
	return ""
}

// addWanted compares the address that a node or an etcd host runs at with its line.
func (f *Facts) addWanted(l layout.Layout, listed config.FleetHost) {
	// Beside someone else's etcd, a control plane may be behind NAT, and never have had the address that it advertises.
	_, noCA := etcdhost.ReadCA(os.ReadFile, node.CertificatesDir(l))
	mayBeNATed := f.Endpoint != nil && len(f.PeerURLs) == 0 && noCA != nil
	lacks := f.Address != "" && !host.HasAddress(f.Address)

	f.Wanted = wantedAddress(listed, f.Address, lacks && !mayBeNATed, host.InterfaceWith)
	f.AddressGone = lacks && (!mayBeNATed || f.Moves())
	f.LacksWanted = f.Moves() && !host.HasAddress(f.Wanted)
	if f.Moves() {
		f.Sources = append(f.Sources, sourcesOf(f.Wanted, nil)...)
	}
	if f.Moves() || f.Move != nil || f.Began(node.Apply) {
		f.addMemberID(l)
	}
}

// wantedAddress is where a line puts a host that runs at an address, which may be gone.
// While the host has that one, it follows `address` only on the same interface: another may be there for SSH alone.
func wantedAddress(listed config.FleetHost, runsAt string, gone bool, interfaceWith func(netip.Addr) host.Interface) string {
	named := listed.FirstIP()
	if listed.Role == config.WorkerRole {
		named = cmp.Or(firstNodeIP(listed.KubeletExtraArgs), named)
	}
	if address, err := netip.ParseAddr(named); err == nil {
		return address.String()
	}
	own, err := netip.ParseAddr(runsAt)
	if err != nil {
		return runsAt
	}
	dialled, _ := netip.ParseAddr(listed.Address) // a name gives the zero address, which no interface has
	onInterface := interfaceWith(dialled).Addresses
	isOwn := func(prefix netip.Prefix) bool { return prefix.Addr() == own }
	if len(onInterface) > 0 && dialled.Is4() == own.Is4() && (gone || slices.ContainsFunc(onInterface, isOwn)) {
		return dialled.String()
	}
	if !gone {
		return runsAt
	}
	routed, routedIPv6 := host.DefaultAddresses()
	if own.Is6() {
		routed = routedIPv6
	}
	if !routed.IsValid() {
		return runsAt
	}
	return routed.String()
}

// addMemberID reads the member's log, which takes a moment. One that cannot be read leaves the member to its peer URLs.
func (f *Facts) addMemberID(l layout.Layout) {
	if member, _ := etcd.ReadLocal(os.ReadFile, l); member != nil {
		log, _ := member.ReadLog()
		f.MemberID = log.Member
	}
}
