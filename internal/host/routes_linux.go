package host

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// DeleteRoutes removes those routes through an interface whose destinations match, and their gateways' neighbour entries.
// An interface that is not there has none.
func DeleteRoutes(name string, match func(netip.Prefix) bool) error {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	}
	if err != nil {
		return err
	}
	routes, err := netlink.RouteList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, route := range routes {
		destination, err := netip.ParsePrefix(route.Dst.String())
		if err != nil || route.Gw == nil || !match(destination) {
			continue
		}
		if err := netlink.RouteDel(&route); err != nil {
			return err
		}
		_ = netlink.NeighDel(&netlink.Neigh{LinkIndex: route.LinkIndex, IP: route.Gw}) // there may be none
	}
	return nil
}
