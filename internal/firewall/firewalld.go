package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/host"
)

// A new zone, ipset or policy counts only after a reload, so all goes into the zones that there are.
// Ports are rich rules, since firewalld merges a plain port into the operator's ranges, and cuts it out of them again.
const (
	firewallCmd = "firewall-cmd"
	// offlineCmd changes the permanent rules while firewalld is stopped.
	offlineCmd = "firewall-offline-cmd"

	richKind   = "rich-rule"
	sourceKind = "source"
	// trustedZone is the one zone of a new firewalld that forwards.
	trustedZone = "trusted"
	// podZone is for advice. Its name comes before the usual ones.
	podZone = "0-pods"
)

type firewalld struct {
	defaultZone        string
	runtime, permanent []zone
	interfaceWith      func(netip.Addr) host.Interface
}

func (h Host) runsFirewalld(ctx context.Context) bool {
	if !h.Has(firewallCmd) {
		return false
	}
	answer, _ := h.Run(ctx, "systemctl", "is-active", "firewalld") // it fails for any other answer
	return answer == "active"
}

func (h Host) readFirewalld(ctx context.Context) (firewalld, error) {
	f := firewalld{interfaceWith: h.Interface}
	if !h.runsFirewalld(ctx) {
		stored, err := h.Run(ctx, offlineCmd, "--list-all-zones")
		f.permanent = parseZones(stored)
		return f, err
	}
	live, err := h.Run(ctx, firewallCmd, "--list-all-zones")
	if err != nil {
		return f, err
	}
	stored, err := h.Run(ctx, firewallCmd, "--permanent", "--list-all-zones")
	if err != nil {
		return f, err
	}
	f.runtime, f.permanent = parseZones(live), parseZones(stored)
	f.defaultZone, err = h.Run(ctx, firewallCmd, "--get-default-zone")
	return f, err
}

func (f firewalld) zones(permanent bool) []zone {
	if permanent {
		return f.permanent
	}
	return f.runtime
}

func (f firewalld) rules() []Rule {
	var rules []Rule
	for _, permanent := range []bool{false, true} {
		for _, z := range f.zones(permanent) {
			for _, text := range z.richRules {
				rules = append(rules, Rule{Firewalld, z.name, richKind, permanent, text})
			}
			for _, text := range z.sources {
				rules = append(rules, Rule{Firewalld, z.name, sourceKind, permanent, text})
			}
		}
	}
	return rules
}

// wanted gives the runtime and the permanent config the same rich rules.
// NetworkManager binds an interface only at runtime, and a reload may move one that was bound by hand.
func (f firewalld) wanted(needs Needs, peers Peers) ([]Rule, finding.List) {
	rich := union(f.richRules(f.runtime, needs, peers), f.richRules(f.permanent, needs, peers))
	var rules []Rule
	var obstacles finding.List
	for _, permanent := range []bool{false, true} {
		zones := f.zones(permanent)
		trusted, found := f.trustedSources(zones, needs, peers)
		if len(obstacles) == 0 {
			obstacles = found
		}
		for _, rule := range slices.Concat(rich, trusted) {
			rule.Permanent = permanent
			if slices.ContainsFunc(zones, func(z zone) bool { return z.name == rule.Zone }) {
				rules = append(rules, rule)
			}
		}
	}
	return rules, obstacles
}

// richRules go into the zone of the node's interface, and into each zone whose sources would take traffic away from that.
func (f firewalld) richRules(zones []zone, needs Needs, peers Peers) []Rule {
	homes := map[string]bool{}
	for _, address := range needs.Addresses {
		home, device := f.defaultZone, f.interfaceWith(address).Name
		for _, z := range zones {
			if z.hasInterface(device) {
				home = z.name
			}
		}
		homes[home] = true
	}
	var rules []Rule
	for _, z := range zones {
		if z.acceptsAll() || !homes[z.name] && len(z.sources) == 0 {
			continue
		}
		for _, text := range richTexts(z, homes[z.name], needs, peers) {
			rules = append(rules, Rule{Tool: Firewalld, Zone: z.name, Kind: richKind, Text: text})
		}
	}
	return rules
}

func richTexts(z zone, isHome bool, needs Needs, peers Peers) []string {
	sources := func(from Audience) []netip.Prefix {
		return slices.DeleteFunc(needs.sources(from, peers), func(source netip.Prefix) bool { return !isHome && !z.mayTake(source) })
	}
	// Sources in a zone that drops or rejects are the operator's ban, so only the nodes among them get in.
	bans := !isHome && z.target != "default"
	var texts []string
	for _, from := range []Audience{Anyone, Nodes, ControlPlanes} {
		for _, port := range needs.portsFor(from) {
			element := fmt.Sprintf(`port port="%s" protocol="%s" accept`, port.numbers("-"), port.Protocol)
			if from == Anyone && !bans {
				texts = append(texts, "rule "+element)
				continue
			}
			for _, source := range sources(from) {
				texts = append(texts, richFrom(source)+element)
			}
		}
	}
	if needs.OtherNetwork {
		for _, source := range sources(Nodes) {
			texts = append(texts, richFrom(source)+"accept")
		}
	}
	return texts
}

func richFrom(source netip.Prefix) string {
	family := "ipv6"
	if source.Addr().Is4() {
		family = "ipv4"
	}
	return fmt.Sprintf(`rule family="%s" source address="%s" `, family, sourceText(source))
}

// trustedSources are those whose traffic must be forwarded, which no rich rule of a zone can allow.
// That is the pods, and the nodes of a pod network that may route without a tunnel.
func (f firewalld) trustedSources(zones []zone, needs Needs, peers Peers) (rules []Rule, obstacles finding.List) {
	trust := func(source netip.Prefix) {
		rules = append(rules, Rule{Tool: Firewalld, Zone: trustedZone, Kind: sourceKind, Text: sourceText(source)})
	}
	for _, pods := range needs.Pods {
		taker := zoneTaking(zones, pods)
		switch {
		case !taker.acceptsAll():
			obstacles = append(obstacles, errPodsNotForwarded(taker, pods))
		case taker.name == trustedZone:
			trust(pods)
		}
	}
	// A source that moves to another zone loses its old one's masquerading and forwarded ports.
	translates := slices.ContainsFunc(zones, func(z zone) bool {
		return z.translates && (z.name == f.defaultZone || len(z.interfaces)+len(z.sources) > 0)
	})
	if !needs.OtherNetwork || translates {
		return rules, obstacles
	}
	for _, source := range needs.sources(Nodes, peers) {
		taker := zoneTaking(zones, source)
		if taker.name == trustedZone && taker.acceptsAll() {
			trust(source)
		}
	}
	return rules, obstacles
}

// zoneTaking is the zone that a range's traffic would go to, if the range were added to the trusted zone.
func zoneTaking(zones []zone, addresses netip.Prefix) zone {
	var taker zone
	for _, z := range zones {
		sources := z.overlapping(addresses)
		covers := slices.ContainsFunc(sources, func(source netip.Prefix) bool { return source.Bits() <= addresses.Bits() })
		switch {
		case slices.Contains(sources, addresses.Masked()) && (taker.name == "" || taker.name == trustedZone):
			return z // no second zone can have the same source
		case taker.name != "":
		case z.name == trustedZone, covers, len(sources) > 0 && !z.acceptsAll():
			taker = z
		}
	}
	return taker
}

func errPodsNotForwarded(taker zone, pods netip.Prefix) finding.Finding {
	steps := ""
	if slices.Contains(taker.sources, sourceText(pods)) {
		steps = fmt.Sprintf("firewall-cmd --permanent --zone=%s --remove-source=%s && ", taker.name, sourceText(pods))
	}
	steps += fmt.Sprintf("firewall-cmd --permanent --new-zone=%[1]s || true; firewall-cmd --permanent --zone=%[1]s --set-target=ACCEPT && "+
		"firewall-cmd --permanent --zone=%[1]s --add-source=%[2]s && firewall-cmd --reload", podZone, sourceText(pods))
	return finding.Errorf(Finding, "firewalld's zone %s takes the traffic of the pod range %s, and does not forward it", taker.name, pods).
		Quoting("the commands give the pods a zone that comes first; their reload drops runtime rules").Next("%s", steps)
}

// batchSize keeps a command short enough to be quoted in an error.
const batchSize = 50

// firewalldCommands has one command for many rules. firewall-cmd takes one zone and one kind of rule at a time.
func firewalldCommands(what verb, rules []Rule, offline bool) [][]string {
	var batches []Rule
	options := map[Rule][]string{}
	for _, rule := range rules {
		batch := Rule{Zone: rule.Zone, Kind: rule.Kind, Permanent: rule.Permanent}
		if options[batch] == nil {
			batches = append(batches, batch)
		}
		options[batch] = append(options[batch], fmt.Sprintf("--%s-%s=%s", what, rule.Kind, rule.Text))
	}
	var all [][]string
	for _, batch := range batches {
		start := []string{firewallCmd, "--zone=" + batch.Zone}
		if offline {
			start[0] = offlineCmd
		} else if batch.Permanent {
			start = append(start, "--permanent")
		}
		for some := range slices.Chunk(options[batch], batchSize) {
			all = append(all, slices.Concat(start, some))
		}
	}
	return all
}
