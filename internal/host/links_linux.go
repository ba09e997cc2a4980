package host

import (
	"errors"

	"github.com/vishvananda/netlink"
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
