package firewall

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/finding"
)

const (
	ufwProgram  = "ufw"
	ufwDefaults = "/etc/default/ufw"
)

type ufw struct {
	// added are the rules as `ufw show added` prints them, without comments and logging.
	added                 []string
	hasIPv6, allowsOutput bool
}

// ufwSetting reads a variable from one of ufw's files.
func (h Host) ufwSetting(file, name string) string {
	content, _ := os.ReadFile(h.Root + file) // most hosts have no ufw
	var value string
	for _, match := range regexp.MustCompile(`(?m)^`+name+`=["']?(\w*)`).FindAllSubmatch(content, -1) {
		value = strings.ToLower(string(match[1]))
	}
	return value
}

// ufwEnabled also looks for the program, since a package that was removed leaves its settings.
func (h Host) ufwEnabled() bool {
	return h.ufwSetting("/etc/ufw/ufw.conf", "ENABLED") == "yes" && h.Has(ufwProgram)
}

func (h Host) readUFW(ctx context.Context) (ufw, error) {
	u := ufw{
		hasIPv6:      h.ufwSetting(ufwDefaults, "IPV6") == "yes",
		allowsOutput: h.ufwSetting(ufwDefaults, "DEFAULT_OUTPUT_POLICY") == "accept",
	}
	listing, err := h.Run(ctx, ufwProgram, "show", "added")
	for line := range strings.Lines(listing) {
		line, _, _ = strings.Cut(line, " comment '")
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return word == "log" || word == "log-all" })
		if len(words) > 1 && words[0] == ufwProgram {
			u.added = append(u.added, strings.Join(words[1:], " "))
		}
	}
	return u, err
}

func (u ufw) rules() []Rule {
	var rules []Rule
	for _, text := range u.added {
		rules = append(rules, Rule{Tool: UFW, Text: text})
	}
	return rules
}

func (u ufw) wanted(needs Needs, peers Peers) (rules []Rule, obstacles finding.List) {
	if needs.IPv6 && !u.hasIPv6 {
		needs.IPv6 = false
		obstacles = append(obstacles, finding.Errorf(Finding, "the cluster uses IPv6, all of which this ufw drops").
			Next("sed -i 's/^IPV6=.*/IPV6=yes/' %s && ufw reload", ufwDefaults))
	}
	for _, text := range u.texts(needs, peers) {
		theirs := u.contrary(text)
		if theirs != "" {
			obstacles = append(obstacles, finding.Errorf(Finding, "the rule `ufw %s` stands where the cluster needs `ufw %s`", theirs, text).
				Next("ufw %s", ufwDeletion(theirs)))
			continue
		}
		rules = append(rules, Rule{Tool: UFW, Text: text})
	}
	return union(rules), obstacles
}

// contrary is the operator's rule for the same traffic with another action, or "". ufw would replace that one.
func (u ufw) contrary(text string) string {
	for _, action := range []string{"deny", "reject", "limit"} {
		other := strings.Replace(text, "allow", action, 1)
		if slices.Contains(u.added, other) {
			return other
		}
	}
	return ""
}

// texts are written as ufw prints them, so that a rule which is there is known.
func (u ufw) texts(needs Needs, peers Peers) []string {
	var texts []string
	for _, port := range needs.portsFor(Anyone) {
		texts = append(texts, fmt.Sprintf("allow %s/%s", port.numbers(":"), port.Protocol))
	}
	for _, from := range []Audience{Nodes, ControlPlanes} {
		for _, protocol := range []string{"tcp", "udp"} {
			ports := portList(needs.portsFor(from), protocol)
			if ports == "" {
				continue
			}
			for _, source := range needs.sources(from, peers) {
				texts = append(texts, fmt.Sprintf("allow from %s to any port %s proto %s", sourceText(source), ports, protocol))
			}
		}
	}
	nodes, pods := needs.sources(Nodes, peers), needs.sources(Nodes, Peers{Nodes: needs.Pods})
	if needs.OtherNetwork {
		for _, source := range nodes {
			texts = append(texts, "allow from "+sourceText(source))
		}
	}
	// A NodePort's or a hostPort's traffic has the pod's address by the time that ufw sees it.
	for _, source := range pods {
		text := sourceText(source)
		texts = append(texts, "allow from "+text, "route allow from "+text, "route allow to "+text)
	}
	if !u.allowsOutput {
		for _, destination := range needs.destinations(peers) {
			texts = append(texts, "allow out to "+sourceText(destination))
		}
	}
	return texts
}

// portList puts a protocol's ports into one rule, since ufw takes one rule at a time.
func portList(ports []Port, protocol string) string {
	var numbers []string
	for _, port := range ports {
		if port.Protocol == protocol {
			numbers = append(numbers, port.numbers(":"))
		}
	}
	return strings.Join(numbers, ",")
}

func ufwDeletion(text string) string {
	if rest, routes := strings.CutPrefix(text, "route "); routes {
		return "route delete " + rest
	}
	return "delete " + text
}

func ufwCommands(what verb, rules []Rule) [][]string {
	var all [][]string
	for _, rule := range rules {
		text := rule.Text + " comment slipway"
		if what == remove {
			text = ufwDeletion(rule.Text)
		}
		all = append(all, append([]string{ufwProgram}, strings.Fields(text)...))
	}
	return all
}
