// Package family readies a node's host for a second IP family, and clears what is left of one that the cluster has dropped.
package family

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Finding names what keeps a host or a cluster from gaining or losing an IP family.
const Finding = "IPFamily"

// reachTimeout allows for a neighbour's first answer, and for a firewall that has just been opened.
const reachTimeout = 20 * time.Second

// Host is what the checks read.
type Host struct {
	InterfaceWith func(netip.Addr) host.Interface
	ReadFile      func(string) ([]byte, error)
}

// ThisHost is the machine.
func ThisHost() Host { return Host{InterfaceWith: host.InterfaceWith, ReadFile: os.ReadFile} }

// Gain is a node's part in a family that comes.
type Gain struct {
	Family config.Family
	// Address is the one that the node has, and Other the one that it is to get. That is empty if the host has none.
	Address, Other string
	Flannel        bool
}

// Check finds what would keep the node's pods from using the family.
func (h Host) Check(gain Gain) finding.List {
	address, _ := netip.ParseAddr(gain.Address) // no interface has what does not parse
	other, _ := netip.ParseAddr(gain.Other)
	own, others := h.InterfaceWith(address), h.InterfaceWith(other)
	hasOne := slices.ContainsFunc(own.Addresses, func(prefix netip.Prefix) bool { return gain.Family.Has(prefix.Addr()) })
	switch {
	case !gain.Family.Has(other):
		return finding.List{finding.Errorf(Finding, "it has no lasting %s address", gain.Family).
			Next("give it one on the interface of its node's address; a link-local or temporary address does not count")}
	case others.Name == "":
		return finding.List{finding.Errorf(Finding, "it does not have the address %s", other).Next("give it that address, or correct its nodeIP")}
	case gain.Flannel && !hasOne:
		return finding.List{finding.Errorf(Finding, "%s has no %s address, and flannel tunnels both families through that interface", own.Name, gain.Family).
			Next("give it one there, beside %s", address)}
	}
	const disabled = "/proc/sys/net/ipv6/conf/default/disable_ipv6"
	if text, _ := h.ReadFile(disabled); gain.Family == config.IPv6 && strings.TrimSpace(string(text)) == "1" {
		return finding.List{finding.Errorf(Finding, "IPv6 is off on new interfaces, such as the pods' bridge").At(disabled).
			Next("run 'sysctl -w net.ipv6.conf.default.disable_ipv6=0', and take the setting out of /etc/sysctl.d")}
	}
	return nil
}

// Reach proves that packets travel between this host and another. A refusal is an answer too, since the port need not listen in that family.
func Reach(ctx context.Context, peer netip.AddrPort) error {
	err := wait.Until(ctx, reachTimeout, func(ctx context.Context) error {
		conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", peer.String())
		if err == nil {
			return conn.Close()
		}
		if errors.Is(err, syscall.ECONNREFUSED) {
			return nil
		}
		return err
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(Finding, "it does not reach the control plane at %s", peer).Quoting(err.Error()).
		Next("let the hosts reach each other over %s, and run the same command again", config.FamilyOf(peer.Addr()))
}

// flannelOf names flannel's interface and rules for one family.
func flannelOf(family config.Family) (link string, rules host.RuleOwner) {
	rules = host.RuleOwner{Tables: []string{"flannel-ipv4"}, ChainPrefixes: []string{"FLANNEL-"}, Family: host.IPv4Rules}
	if family == config.IPv4 {
		return "flannel.1", rules
	}
	rules.Tables, rules.Family = []string{"flannel-ipv6"}, host.IPv6Rules
	return "flannel-v6.1", rules
}

// Clear deletes flannel's interface, routes and rules of a family, which flanneld leaves behind, and proves that they are gone.
func Clear(ctx context.Context, family config.Family) error {
	if err := refuseWhileServed(family); err != nil {
		return err
	}
	link, rules := flannelOf(family)
	// The plugin for host ports shares its chains with other runtimes, so they go only while no container's chain is left.
	inUse, err := host.ListPacketRules(ctx, host.RuleOwner{ChainPrefixes: []string{"CNI-DN-"}, Family: rules.Family})
	if err == nil && len(inUse) == 0 {
		rules.ChainPrefixes = append(rules.ChainPrefixes, "CNI-HOSTPORT-")
	}
	failure := errors.Join(host.DeleteLink(link), host.DeletePacketRules(ctx, rules))
	left, err := host.ListPacketRules(ctx, rules)
	if failure = errors.Join(failure, err); failure != nil {
		left = append(left, failure.Error())
	}
	if len(left) > 0 {
		return finding.Errorf(Finding, "flannel's %s rules or interface cannot be deleted", family).Quoting(left...).
			Next("delete them by hand, and run the same command again")
	}
	return nil
}

// refuseWhileServed keeps the rules of a flannel that still gives pods addresses in the family.
func refuseWhileServed(family config.Family) error {
	content, err := os.ReadFile(render.FlannelCNIFile)
	if errors.Is(err, os.ErrNotExist) { // flannel has not started since the boot
		return nil
	}
	if err != nil {
		return err
	}
	own, _, err := render.ParseFlannelCNI(content)
	if err != nil {
		return fmt.Errorf("read %s: %w", render.FlannelCNIFile, err)
	}
	if slices.Contains(config.FamiliesOf(own), family) {
		return finding.Errorf(Finding, "flannel still gives this node's pods %s addresses", family).
			Next("see this node's pod of %s in kube-system, and run the same command again", render.FlannelName)
	}
	return nil
}
