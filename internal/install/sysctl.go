package install

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/config"
	"slipway/internal/plan"
)

// sysctl is a kernel setting. As in sysctl.d, a slash in its name stands for a dot in an interface's.
type sysctl struct{ name, value string }

func (s sysctl) path() string {
	return "/proc/sys/" + strings.NewReplacer(".", "/", "/", ".").Replace(s.name)
}

func sysctlsAtBoot(path string, settings []sysctl) plan.File {
	var content []byte
	for _, setting := range settings {
		content = fmt.Appendf(content, "%s = %s\n", setting.name, setting.value)
	}
	return plan.File{Path: path, Content: content, Mode: 0o644}
}

// planSysctls makes each setting now, in their order, and in the file that makes them at boot.
func planSysctls(v plan.View, root string, settings []sysctl) []plan.Change {
	changes := []plan.Change{sysctlsAtBoot(root+sysctlFile, settings)}
	for _, setting := range settings {
		// The bridge's settings appear with its module, and start as 1.
		path := root + setting.path()
		if now, err := v.ReadFile(path); err == nil && strings.TrimSpace(string(now)) != setting.value {
			write := func(context.Context) error { return os.WriteFile(path, []byte(setting.value+"\n"), 0o644) }
			changes = append(changes, plan.Action{Name: "set " + setting.name + " to " + setting.value, Do: write})
		}
	}
	return changes
}

// PlanForwarding turns forwarding on for an IP family, now and at each boot, on a host that is a node already.
func PlanForwarding(v plan.View, family config.Family) []plan.Change {
	before, _ := v.ReadFile(sysctlFile) // a host without a bundle has none
	wanted := []sysctl{{"net.ipv4.ip_forward", "1"}, {"net.bridge.bridge-nf-call-iptables", "1"}}
	if family == config.IPv6 {
		wanted = append([]sysctl{{"net.bridge.bridge-nf-call-ip6tables", "1"}}, ipv6Forwarding(v, "", string(before))...)
	}
	settings := slices.DeleteFunc(parseSysctls(before), func(s sysctl) bool { return family == config.IPv6 && s.isOfIPv6() })
	for _, setting := range wanted {
		if !slices.Contains(settings, setting) {
			settings = append(settings, setting)
		}
	}
	return planSysctls(v, "", settings)
}

// PlanNoIPv6AtBoot takes IPv6 forwarding out of slipway's file. It stays on until the next boot, since another program may have come to rely on it.
func PlanNoIPv6AtBoot(v plan.View) []plan.Change {
	before, _ := v.ReadFile(sysctlFile) // a host without a bundle may have none
	settings := parseSysctls(before)
	if !slices.ContainsFunc(settings, sysctl.isOfIPv6) {
		return nil
	}
	return []plan.Change{sysctlsAtBoot(sysctlFile, slices.DeleteFunc(settings, sysctl.isOfIPv6))}
}

func (s sysctl) isOfIPv6() bool { return strings.HasPrefix(s.name, "net.ipv6.") }

func parseSysctls(content []byte) (settings []sysctl) {
	for line := range strings.Lines(string(content)) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), " = "); found {
			settings = append(settings, sysctl{name, value})
		}
	}
	return settings
}

var acceptsAdvertisements = regexp.MustCompile(`(?m)^net\.ipv6\.conf\.\S+\.accept_ra\b`)

// ipv6Forwarding has accept_ra first. A host that begins to forward drops the routes that routers have advertised,
// its default route included, except on interfaces where that is 2. before is the file of an earlier run.
func ipv6Forwarding(v plan.View, root, before string) []sysctl {
	names := acceptsAdvertisements.FindAllString(before, -1)
	routes, _ := v.ReadFile(root + "/proc/net/ipv6_route") // a kernel may have no IPv6
	for _, device := range advertisedTo(string(routes)) {
		setting := sysctl{name: "net.ipv6.conf." + strings.ReplaceAll(device, ".", "/") + ".accept_ra"}
		// At 0, a program such as systemd-networkd listens in the kernel's place.
		if now, _ := v.ReadFile(root + setting.path()); strings.TrimSpace(string(now)) == "1" {
			names = append(names, setting.name)
		}
	}
	slices.Sort(names)
	var settings []sysctl
	for _, name := range slices.Compact(names) {
		settings = append(settings, sysctl{name, "2"})
	}
	return append(settings, sysctl{"net.ipv6.conf.all.forwarding", "1"}, sysctl{"net.ipv6.conf.default.forwarding", "1"})
}

// advertisedTo names the interfaces that have a route from a router's advertisement, in the text of /proc/net/ipv6_route.
func advertisedTo(routes string) (devices []string) {
	const flagsColumn, deviceColumn, fromAdvertisement = 8, 9, 0x40000 // RTF_ADDRCONF
	for line := range strings.Lines(routes) {
		columns := strings.Fields(line)
		if len(columns) <= deviceColumn {
			continue
		}
		if flags, err := strconv.ParseUint(columns[flagsColumn], 16, 32); err == nil && flags&fromAdvertisement != 0 {
			devices = append(devices, columns[deviceColumn])
		}
	}
	return devices
}
