package firewall

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// zone is one of firewalld's.
type zone struct {
	name, target        string
	priority            int
	interfaces, sources []string
	richRules           []string
	// translates reports masquerading or a forwarded port.
	translates bool
}

// parseZones reads `firewall-cmd --list-all-zones`. The zones come in the order in which firewalld tries their sources.
func parseZones(listing string) []zone {
	var zones []zone
	for line := range strings.Lines(listing) {
		text := strings.TrimSpace(line)
		switch {
		case text == "":
		case line[0] != ' ' && line[0] != '\t':
			zones = append(zones, zone{name: strings.Fields(text)[0]})
		case len(zones) > 0:
			zones[len(zones)-1].read(text)
		}
	}
	slices.SortFunc(zones, func(a, b zone) int { return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.name, b.name)) })
	return zones
}

func (z *zone) read(line string) {
	key, value, _ := strings.Cut(line, ":")
	value = strings.TrimSpace(value)
	switch {
	case strings.HasPrefix(line, "rule "):
		z.richRules = append(z.richRules, line)
		z.translates = z.translates || strings.Contains(line, " forward-port ") || strings.HasSuffix(line, " masquerade")
	case strings.HasPrefix(line, "port="), key == "masquerade" && value == "yes":
		z.translates = true
	case key == "target":
		z.target = value
	case key == "ingress-priority":
		z.priority, _ = strconv.Atoi(value) // firewalld prints a number
	case key == "interfaces":
		z.interfaces = strings.Fields(value)
	case key == "sources":
		z.sources = strings.Fields(value)
	}
}

func (z zone) acceptsAll() bool { return z.target == "ACCEPT" }

// hasInterface allows for a name that ends in +, which stands for any ending.
func (z zone) hasInterface(name string) bool {
	return slices.ContainsFunc(z.interfaces, func(bound string) bool {
		start, isPattern := strings.CutSuffix(bound, "+")
		return bound == name || isPattern && strings.HasPrefix(name, start)
	})
}

// overlapping are the zone's sources that share an address with a range.
func (z zone) overlapping(addresses netip.Prefix) []netip.Prefix {
	var found []netip.Prefix
	for _, text := range z.sources {
		source := parseSource(text)
		if source.Overlaps(addresses) {
			found = append(found, source)
		}
	}
	return found
}

// mayTake reports that the zone's sources may hold an address of a range. An ipset or a MAC address may hold any.
func (z zone) mayTake(addresses netip.Prefix) bool {
	return len(z.overlapping(addresses)) > 0 || slices.ContainsFunc(z.sources, func(text string) bool { return !parseSource(text).IsValid() })
}

func parseSource(text string) netip.Prefix {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	source, _ := netip.ParsePrefix(text) // the caller looks whether it is valid
	return source.Masked()
}
