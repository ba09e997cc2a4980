package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/ipvs"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"slipway/internal/wait"
)

const (
	// nodePortSets is in the names of the ipsets in which kube-proxy lists the ports that it serves on the host's own addresses.
	nodePortSets = "NODE-PORT-"
	// setPatience covers the moment for which the kernel still holds the ipset of a deleted rule.
	setPatience = 5 * time.Second
)

// listIPVS names an owner's ipsets, its virtual servers and their link.
func listIPVS(owner RuleOwner) (names []string, err error) {
	sets, err := ipsetsOf(owner)
	if err != nil {
		return nil, err
	}
	for _, set := range sets {
		names = append(names, "the ipset "+set)
	}
	if _, err := net.InterfaceByName(owner.IPVSLink); err == nil {
		names = append(names, "the network interface "+owner.IPVSLink)
	}
	err = eachVirtualServer(owner, sets, func(_ *ipvs.Handle, server *ipvs.Service) error {
		names = append(names, "the IPVS virtual server "+net.JoinHostPort(server.Address.String(), strconv.Itoa(int(server.Port))))
		return nil
	})
	return names, err
}

// deleteIPVS takes the virtual servers first, since the link and the sets are what tells them from another program's.
func deleteIPVS(ctx context.Context, owner RuleOwner) error {
	sets, err := ipsetsOf(owner)
	if err != nil {
		return err
	}
	if err := eachVirtualServer(owner, sets, (*ipvs.Handle).DelService); err != nil {
		return err
	}
	if owner.IPVSLink != "" {
		if err := DeleteLink(owner.IPVSLink); err != nil {
			return fmt.Errorf("delete %s: %w", owner.IPVSLink, err)
		}
	}
	for _, set := range sets {
		if err := wait.Until(ctx, setPatience, func(context.Context) error { return netlink.IpsetDestroy(set) }); err != nil {
			return fmt.Errorf("delete the ipset %s: %w", set, err)
		}
	}
	return nil
}

// ipsetsOf asks only for names. The library would read every entry of every set, and log each attribute that it does not know.
func ipsetsOf(owner RuleOwner) (names []string, err error) {
	if len(owner.SetPrefixes) == 0 || !Exists("/sys/module/ip_set") { // the question would load the module
		return nil, nil
	}
	const onlyNames = 1 << 1
	request := nl.NewNetlinkRequest(nl.IPSET_CMD_LIST|unix.NFNL_SUBSYS_IPSET<<8, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET, Version: nl.NFNETLINK_V0})
	request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, nl.Uint8Attr(nl.IPSET_PROTOCOL)))
	request.AddData(&nl.Uint32Attribute{Type: nl.IPSET_ATTR_FLAGS | nl.NLA_F_NET_BYTEORDER, Value: onlyNames})
	answers, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return nil, fmt.Errorf("list the ipsets: %w", err)
	}
	for _, answer := range answers {
		for attribute := range nl.ParseAttributes(answer[nl.SizeofNfgenmsg:]) {
			name := unix.ByteSliceToString(attribute.Value)
			if attribute.Type == nl.IPSET_ATTR_SETNAME && hasAnyPrefix(name, owner.SetPrefixes) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// eachVirtualServer visits those on an address of the owner's link, and those on one of its node ports.
// keepalived and others keep theirs in the same table.
func eachVirtualServer(owner RuleOwner, sets []string, visit func(*ipvs.Handle, *ipvs.Service) error) error {
	if owner.IPVSLink == "" || !Exists("/proc/net/ip_vs") { // the library would load the module
		return nil
	}
	addresses, err := addressesOn(owner.IPVSLink)
	if err != nil {
		return err
	}
	ports, err := nodePortsIn(sets)
	if err != nil || len(addresses)+len(ports) == 0 {
		return err
	}
	kernel, err := ipvs.New("")
	if err != nil {
		return fmt.Errorf("open IPVS: %w", err)
	}
	defer kernel.Close()
	servers, err := kernel.GetServices()
	if err != nil {
		return fmt.Errorf("list the IPVS virtual servers: %w", err)
	}
	for _, server := range servers {
		if !slices.ContainsFunc(addresses, server.Address.Equal) && !slices.Contains(ports, server.Port) {
			continue
		}
		if err := visit(kernel, server); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("the IPVS virtual server at %s: %w", server.Address, err)
		}
	}
	return nil
}

// addressesOn is empty for a link that is missing.
func addressesOn(name string) (addresses []net.IP, err error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	assigned, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, one := range assigned {
		addresses = append(addresses, one.IP)
	}
	return addresses, err
}

func nodePortsIn(sets []string) (ports []uint16, err error) {
	for _, name := range sets {
		if !strings.Contains(name, nodePortSets) {
			continue
		}
		set, err := netlink.IpsetList(name)
		if err != nil {
			return nil, fmt.Errorf("read the ipset %s: %w", name, err)
		}
		for _, entry := range set.Entries {
			if entry.Port != nil {
				ports = append(ports, *entry.Port)
			}
		}
	}
	return ports, nil
}
