package host

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// DeleteLink removes a network interface with its addresses and routes. One that is not there is success.
func DeleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	}
	if err != nil {
		return err
	}
	return netlink.LinkDel(link)
}

// temporaryAddresses are the IPv6 privacy addresses, which change every day.
func temporaryAddresses() (addresses []netip.Addr) {
	assigned, _ := netlink.AddrList(nil, netlink.FAMILY_V6) // a kernel may have no IPv6
	for _, one := range assigned {
		if address, ok := netip.AddrFromSlice(one.IP); ok && one.Flags&unix.IFA_F_TEMPORARY != 0 {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
