package host

import (
	"slices"
	"strings"
)

// RuleOwner tells some programs' packet rules from the host's others.
type RuleOwner struct {
	// Tables are whole tables of nftables, in any family.
	Tables []string
	// ChainPrefixes begin the names of chains in iptables.
	ChainPrefixes []string
	// Family narrows those chains to iptables' or ip6tables'. It is empty for both.
	Family RuleFamily
}

// RuleFamily is the name of iptables for an IP family.
type RuleFamily string

// The families.
const (
	IPv4Rules RuleFamily = "iptables"
	IPv6Rules RuleFamily = "ip6tables"
)

// HasChain reports one of the owner's.
func (o RuleOwner) HasChain(name string) bool {
	return slices.ContainsFunc(o.ChainPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
