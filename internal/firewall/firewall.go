// Package firewall opens what a node needs in firewalld or ufw, and takes away again only what it has added.
// It never reloads a firewall: that would drop the operator's runtime rules, and with an older firewalld kube-proxy's too.
package firewall

import (
	"context"
	"net/netip"
	"os/exec"
	"slices"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
)

// Finding names what keeps a firewall from being opened, and a rule that has gone missing.
const Finding = "Firewall"

// Tool is a firewall's name.
type Tool string

// The firewalls that slipway knows.
const (
	Firewalld Tool = "firewalld"
	UFW       Tool = "ufw"
)

// Rule is one rule, in its firewall's own words.
type Rule struct {
	Tool Tool `json:"tool"`
	// Zone, Kind and Permanent are for firewalld, whose runtime and permanent rules are separate. Kind is "rich-rule" or "source".
	Zone      string `json:"zone,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Permanent bool   `json:"permanent,omitempty"`
	Text      string `json:"text"`
}

// Host is the machine whose firewalls are meant.
type Host struct {
	// Root comes before every path.
	Root string
	Run  func(ctx context.Context, name string, args ...string) (string, error)
	// Has reports whether a program is installed.
	Has func(program string) bool
	// Interface is the one that has an address.
	Interface func(netip.Addr) host.Interface
}

// commandTimeout allows for a batch of rules on a slow machine.
const commandTimeout = 5 * time.Minute

// ThisHost is the machine that slipway runs on.
func ThisHost() Host {
	run := func(ctx context.Context, name string, args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		return host.Run(ctx, name, args...)
	}
	has := func(program string) bool {
		_, err := exec.LookPath(program)
		return err == nil
	}
	return Host{Run: run, Has: has, Interface: host.InterfaceWith}
}

// Active lists the firewalls that are on.
func (h Host) Active(ctx context.Context) []Tool {
	var tools []Tool
	if h.runsFirewalld(ctx) {
		tools = append(tools, Firewalld)
	}
	if h.ufwEnabled() {
		tools = append(tools, UFW)
	}
	return tools
}

// state is one firewall as it has been read.
type state interface {
	// rules are those that it has, whoever added them.
	rules() []Rule
	// wanted are the rules that meet the needs. The findings are for what no rule can mend.
	wanted(Needs, Peers) ([]Rule, finding.List)
}

func (h Host) read(ctx context.Context, tool Tool) (current state, err error) {
	if tool == Firewalld {
		current, err = h.readFirewalld(ctx)
	} else {
		current, err = h.readUFW(ctx)
	}
	if err != nil {
		return nil, finding.Errorf(Finding, "cannot read the rules of %s", tool).Quoting(err.Error()).
			Next("mend %s, and run the same command again", tool)
	}
	return current, nil
}

// Goal is a node's needs, and who its peers are.
type Goal struct {
	Needs Needs
	Peers Peers
}

// Difference is what a host's firewalls lack, and what they have too much.
type Difference struct {
	// Add comes before the work, and Remove after it. Remove has only rules that slipway has added, or is about to.
	Add, Remove []Rule
}

// Compare works out the way to a goal. What is needed meanwhile, such as the address of a host that is to leave, is open until the end.
// The findings are obstacles.
func (h Host) Compare(ctx context.Context, goal Goal, meanwhile ...Goal) (Difference, finding.List, error) {
	var difference Difference
	var obstacles finding.List
	own, err := h.Added()
	if err != nil {
		return difference, nil, err
	}
	for _, tool := range h.Active(ctx) {
		current, err := h.read(ctx, tool)
		if err != nil {
			return difference, nil, err
		}
		final, found := current.wanted(goal.Needs, goal.Peers)
		needed := final
		for _, passing := range meanwhile {
			more, _ := current.wanted(passing.Needs, passing.Peers)
			needed = union(needed, more)
		}
		add := without(needed, current.rules())
		difference.Add = append(difference.Add, add...)
		difference.Remove = append(difference.Remove, without(union(ofTool(own, tool), claim(add, own, current)), final)...)
		obstacles = append(obstacles, found...)
	}
	return difference, obstacles, nil
}

// claim picks the rules that become slipway's when it adds them.
// A runtime rule that the operator has stored as permanent does not: any reload would make it theirs.
func claim(adding, own []Rule, current state) []Rule {
	theirs := setOf(without(current.rules(), own))
	return slices.DeleteFunc(slices.Clone(adding), func(rule Rule) bool {
		rule.Permanent = true
		return theirs[rule]
	})
}

func ofTool(rules []Rule, tool Tool) []Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule Rule) bool { return rule.Tool != tool })
}

func setOf(rules []Rule) map[Rule]bool {
	set := map[Rule]bool{}
	for _, rule := range rules {
		set[rule] = true
	}
	return set
}

func without(rules, others []Rule) []Rule {
	dropped := setOf(others)
	return slices.DeleteFunc(slices.Clone(rules), func(rule Rule) bool { return dropped[rule] })
}

func among(rules, others []Rule) []Rule { return without(rules, without(rules, others)) }

// union keeps the order, and has each rule once.
func union(lists ...[]Rule) []Rule {
	seen := map[Rule]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(rule Rule) bool {
		repeated := seen[rule]
		seen[rule] = true
		return repeated
	})
}
