package sim

import (
	"net/netip"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/firewall"
	"slipway/internal/fleet/agent"
)

// admits models a firewall with one rule for each source, which opens every port.
func (m *machine) admits(other *machine) bool {
	return !m.firewalled || slices.ContainsFunc(m.rules, func(rule firewall.Rule) bool {
		return netip.MustParsePrefix(rule.Text).Contains(netip.MustParseAddr(other.addresses()[0]))
	})
}

// firewallRefuses is `ufw limit`, which also counts the connections that it refuses, and those that come before sshd listens.
func (s *session) firewallRefuses(m *machine) bool {
	const headStart, window, limit = 15 * time.Second, 30 * time.Second, 6
	if !m.firewalled || m.off || time.Until(m.bootedAt) > headStart {
		return false
	}
	if s.dialled == nil {
		s.dialled = map[*machine][]time.Time{}
	}
	s.dialled[m] = append(without(s.dialled[m], func(at time.Time) bool { return time.Since(at) > window }), time.Now())
	return !m.up() || len(s.dialled[m]) >= limit
}

func rulesFor(sources []netip.Prefix) (rules []firewall.Rule) {
	for _, source := range sources {
		rules = with(rules, firewall.Rule{Tool: firewall.UFW, Text: source.String()})
	}
	return rules
}

func except(rules, others []firewall.Rule) []firewall.Rule {
	return without(rules, func(rule firewall.Rule) bool { return slices.Contains(others, rule) })
}

func (t *task) previewFirewall(asked agent.PreviewFirewall) agent.FirewallPlan {
	var planned agent.FirewallPlan
	if asked.Gone {
		planned.Remove = t.m.rules
		return planned
	}
	final := admitted(asked.Host, asked.Peers)
	planned.Add = except(rulesFor(slices.Concat(final, admitted(asked.Host, asked.Meanwhile))), t.m.rules)
	planned.Remove = except(slices.Concat(t.m.rules, planned.Add), rulesFor(final))
	return planned
}

// admitted are those with whom a host talks. In the model, traffic needs a rule at both ends.
func admitted(h config.FleetHost, peers firewall.Peers) []netip.Prefix {
	switch {
	case h.Etcd():
		return slices.Concat(peers.ControlPlanes, peers.EtcdHosts)
	case h.ControlPlane():
		return slices.Concat(peers.Nodes, peers.EtcdHosts)
	}
	return peers.Nodes
}

// areStrangers reports a worker and an etcd host.
func areStrangers(a, b string) bool {
	return isEtcdHost(a) != isEtcdHost(b) && !isControlPlane(a) && !isControlPlane(b)
}

func (t *task) openFirewall(rules []firewall.Rule) error {
	return t.run(t.does(func() { t.m.rules = slices.Concat(except(t.m.rules, rules), rules) }))
}

// closeFirewall must not shut out a node that works.
func (t *task) closeFirewall(rules []firewall.Rule) error {
	return t.run(t.does(func() {
		before := *t.m
		t.m.rules = except(t.m.rules, rules)
		for _, other := range t.w.machines {
			works := other.joined() && other.up() && t.m.joined() && t.w.newest() != nil && t.w.newest().data.hasNode(other.name)
			if works && before.admits(other) && !t.m.admits(other) {
				t.w.fail("the firewall of %s shuts the node %s out", t.m.name, other.name)
			}
		}
	}))
}

// wrongFirewall names a firewall that is closed to a listed node, or open to a host that has left. It is "" if there is none.
func (w *world) wrongFirewall(f file) string {
	for _, name := range f.present() {
		m := w.named(name)
		for _, other := range w.machines {
			listed := slices.Contains(f.present(), other.name)
			switch {
			case areStrangers(name, other.name):
				if m.firewalled && m.admits(other) {
					return "the firewall of " + name + " is open to " + other.name
				}
			case listed && !m.admits(other):
				return "the firewall of " + name + " is closed to " + other.name
			case m.firewalled && slices.Contains(f.absent, other.name) && !other.joined() && m.admits(other):
				return "the firewall of " + name + " is still open to " + other.name
			}
		}
	}
	return ""
}

// openToEtcdHosts is the operator's own work before a restore, which changes no firewall.
func (w *world) openToEtcdHosts(server *machine) {
	letIn := func(m, other *machine) {
		if !m.admits(other) {
			m.rules = slices.Concat(m.rules, rulesFor([]netip.Prefix{netip.MustParsePrefix(other.addresses()[0] + "/32")}))
		}
	}
	for _, m := range w.machines {
		if m.etcdHost && m.up() {
			letIn(m, server)
			letIn(server, m)
		}
	}
}

// switchFirewallsOn gives every host a firewall, which has no rules unless it had one before.
func (w *world) switchFirewallsOn() {
	for _, m := range w.machines {
		m.firewalled = true
	}
	w.settle()
}
