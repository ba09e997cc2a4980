package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"slipway/internal/atomicfile"
)

// This file gives a host other IPv4 addresses than the one that comes with its number.

// A host's address is in one of two subnets, and the switch routes between them.
var (
	firstSubnet  = netip.MustParsePrefix("192.0.2.0/24")
	secondSubnet = netip.MustParsePrefix("198.51.100.0/24")
)

// gatewayOf is the switch's address in the subnet of a host's.
func gatewayOf(ip netip.Addr) netip.Addr {
	return netip.PrefixFrom(ip, 24).Masked().Addr().Next()
}

func (h *Host) checkAddress(ip netip.Addr) error {
	if !firstSubnet.Contains(ip) && !secondSubnet.Contains(ip) || ip == gatewayOf(ip) {
		return fmt.Errorf("%s is no host's address in %s or %s", ip, firstSubnet, secondSubnet)
	}
	ranges, err := h.sandbox.podRanges()
	if err == nil && len(ranges) > 0 {
		return errors.New("the sandbox's own pod network cannot follow a host to another address")
	}
	return err
}

// routeTo readies the switch for a host at an address, which another host may have had.
func (s *Sandbox) routeTo(ip netip.Addr) error {
	return s.InNetwork(func() error {
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		if err := netlink.AddrReplace(bridge, inSubnet(gatewayOf(ip))); err != nil {
			return err
		}
		err = netlink.NeighDel(&netlink.Neigh{LinkIndex: bridge.Attrs().Index, IP: ip.AsSlice()})
		if errors.Is(err, unix.ENOENT) {
			return nil
		}
		return err
	})
}

func inSubnet(ip netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(ip, 24))}
}

// AddAddress gives a running host a further IPv4 address, until it loses power.
func (h *Host) AddAddress(ip netip.Addr) error {
	if err := h.checkAddress(ip); err != nil {
		return err
	}
	if err := h.sandbox.routeTo(ip); err != nil {
		return err
	}
	return h.Do(func() error {
		link, err := netlink.LinkByName(hostLinkName)
		if err != nil {
			return err
		}
		return netlink.AddrReplace(link, inSubnet(ip))
	})
}

// SetAddress changes the host's IPv4 address for good. A host that runs loses its old one at once.
func (h *Host) SetAddress(ip netip.Addr) error {
	old := h.IP()
	if err := h.checkAddress(ip); err != nil || ip == old {
		return err
	}
	renameInHosts := func(root string) error {
		path := filepath.Join(root, "etc/hosts")
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		content = bytes.ReplaceAll(content, []byte(old.String()+" "+h.Name), []byte(ip.String()+" "+h.Name))
		return atomicfile.Write(path, content, 0o644)
	}
	var err error
	if !h.Running() {
		err = h.WithDisk(renameInHosts)
	} else if err = h.AddAddress(ip); err == nil {
		err = h.Do(func() error { return errors.Join(dropAddress(old, gatewayOf(ip)), renameInHosts("/")) })
	}
	if err != nil {
		return err
	}
	h.Address = ip
	return writeJSON(h.recordFile(), h)
}

// dropAddress takes an address from the calling thread's host, which then uses the given gateway.
func dropAddress(ip, gateway netip.Addr) error {
	// Without this, the kernel would also remove the later addresses of the same subnet.
	if err := setNetworkSettings(map[string]string{"ipv4/conf/" + hostLinkName + "/promote_secondaries": "1"}); err != nil {
		return err
	}
	link, err := netlink.LinkByName(hostLinkName)
	if err != nil {
		return err
	}
	if err := netlink.AddrDel(link, inSubnet(ip)); err != nil {
		return fmt.Errorf("removing the address %s: %w", ip, err)
	}
	return addRoute(netip.PrefixFrom(netip.IPv4Unspecified(), 0), gateway)
}
