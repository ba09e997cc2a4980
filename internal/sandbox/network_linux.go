package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	machine "slipway/internal/host"
)

const (
	switchNumber = 1
	bridgeName   = "br0"
	hostLinkName = "eth0"
)

// The addresses come from the ranges set aside for documentation, so they hide no real network.
func ipv4(number int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(number)}) }
func ipv6(number int) netip.Addr { return netip.MustParseAddr(fmt.Sprintf("2001:db8::%d", number)) }

// hardwareAddress is the same at each boot, so that neighbours' caches stay true.
func hardwareAddress(number int) net.HardwareAddr {
	return net.HardwareAddr{2, 0, 192, 0, 2, byte(number)}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// setNetworkSettings changes the calling thread's network namespace. It passes over what the kernel lacks.
func setNetworkSettings(settings map[string]string) error {
	for name, value := range settings {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// configureLink gives a link of the calling thread's namespace its addresses, and makes that namespace a router.
func configureLink(name string, v4, v6 netip.Addr) error {
	err := setNetworkSettings(map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1",
		"ipv6/conf/default/accept_dad": "0", "ipv6/conf/" + name + "/accept_dad": "0",
	})
	if err != nil {
		return err
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(v4, 24))}),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(v6, 64)), Flags: unix.IFA_F_NODAD}),
		netlink.LinkSetUp(link),
	)
}

func addRoute(to netip.Prefix, via netip.Addr) error {
	if err := netlink.RouteReplace(&netlink.Route{Dst: ipNet(to), Gw: via.AsSlice()}); err != nil {
		return fmt.Errorf("adding the route to %s via %s: %w", to, via, err)
	}
	return nil
}

func makeBridge() error {
	if err := netlink.LinkAdd(&netlink.Bridge{
		LinkAttrs:         netlink.LinkAttrs{Name: bridgeName, HardwareAddr: hardwareAddress(switchNumber)},
		MulticastSnooping: new(false),
	}); err != nil {
		return fmt.Errorf("making the sandbox's bridge: %w", err)
	}
	if err := setNetworkSettings(map[string]string{"bridge/bridge-nf-call-iptables": "0", "bridge/bridge-nf-call-ip6tables": "0"}); err != nil {
		return err
	}
	return errors.Join(configureLink(bridgeName, ipv4(switchNumber), ipv6(switchNumber)), dropUnroutable())
}

// port is the switch's end of the host's cable.
func (h *Host) port() string { return fmt.Sprintf("port%d", h.Number) }

// plugIn connects the network namespace of the host's first process to the switch, unless it is connected.
func (h *Host) plugIn(pid int) error {
	plugged := false
	err := h.sandbox.InNetwork(func() error {
		if _, err := netlink.LinkByName(h.port()); err == nil {
			plugged = true
			return nil
		}
		bridge, err := netlink.LinkByName(bridgeName)
		if err != nil {
			return err
		}
		attributes := netlink.NewLinkAttrs()
		attributes.Name, attributes.MasterIndex, attributes.Flags = h.port(), bridge.Attrs().Index, net.FlagUp
		cable := netlink.NewVeth(attributes)
		cable.PeerName, cable.PeerHardwareAddr, cable.PeerNamespace = hostLinkName, hardwareAddress(h.Number), netlink.NsPid(pid)
		return netlink.LinkAdd(cable)
	})
	if err != nil || plugged {
		return err
	}
	if err := h.sandbox.routeTo(h.IP()); err != nil {
		return err
	}
	ranges, err := h.sandbox.podRanges()
	if err != nil {
		return err
	}
	return machine.InNetwork(pid, func() error {
		if err := configureLink(hostLinkName, h.IP(), h.IPv6()); err != nil {
			return err
		}
		// Kubernetes takes a node's address from its default route, so there is one even with no way out.
		return errors.Join(
			addRoute(netip.PrefixFrom(netip.IPv4Unspecified(), 0), gatewayOf(h.IP())),
			addRoute(netip.PrefixFrom(netip.IPv6Unspecified(), 0), ipv6(switchNumber)),
			ranges.addRoutes(h.Number),
		)
	})
}

func (h *Host) unplug() error {
	pid, running := h.sandbox.switchProcess().pid()
	if !running {
		return nil
	}
	return machine.InNetwork(pid, func() error {
		link, err := netlink.LinkByName(h.port())
		if err == nil {
			err = netlink.LinkDel(link)
		}
		if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone || errors.Is(err, unix.ENODEV) {
			return nil
		}
		return err
	})
}
