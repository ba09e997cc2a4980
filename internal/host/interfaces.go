package host

import (
	"net"
	"net/netip"
	"slices"
)

// Interface is one of the host's network interfaces.
type Interface struct {
	Name string
	// Addresses are its global ones, each with the length of its network, in the kernel's order.
	Addresses []netip.Prefix
}

func globalAddresses(list func() ([]net.Addr, error)) (global []netip.Prefix) {
	assigned, _ := list() // the interface may have gone since
	for _, one := range assigned {
		if prefix, err := netip.ParsePrefix(one.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			global = append(global, prefix)
		}
	}
	return global
}

// Addresses are the global ones of all the host's interfaces.
func Addresses() (addresses []string) {
	for _, prefix := range globalAddresses(net.InterfaceAddrs) {
		addresses = append(addresses, prefix.Addr().String())
	}
	return addresses
}

// AddressesOn are the global ones of the interface with a name.
func AddressesOn(name string) []netip.Prefix {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return nil
	}
	return globalAddresses(device.Addrs)
}

// InterfaceWith is the interface that has an address. It is zero if none has.
func InterfaceWith(address netip.Addr) Interface {
	devices, _ := net.Interfaces() // a host that cannot list them has none to offer
	for _, device := range devices {
		found := Interface{Name: device.Name, Addresses: globalAddresses(device.Addrs)}
		if slices.ContainsFunc(found.Addresses, func(prefix netip.Prefix) bool { return prefix.Addr() == address }) {
			return found
		}
	}
	return Interface{}
}

// IsTemporary reports one of the host's IPv6 privacy addresses, which change every day.
func IsTemporary(address netip.Addr) bool { return slices.Contains(temporaryAddresses(), address) }

// SourceAddresses are those from which other machines may see a node's traffic come.
// Besides its own address, that is the interface's first IPv4 address, and its lasting IPv6 addresses.
func SourceAddresses(own netip.Addr) []netip.Addr {
	sources := []netip.Addr{own}
	temporary, hasIPv4 := temporaryAddresses(), false
	for _, prefix := range InterfaceWith(own).Addresses {
		address := prefix.Addr()
		if address.Is4() && !hasIPv4 || address.Is6() && !slices.Contains(temporary, address) {
			sources = append(sources, address)
		}
		hasIPv4 = hasIPv4 || address.Is4()
	}
	return sources
}
