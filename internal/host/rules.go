package host

import (
	"slices"
	"strings"
)

// RuleOwner tells some programs' packet rules from the host's others.
type RuleOwner struct {
	// Tables are whole tables of nftables, in any family.
	Tables []string
	// Chains are the names of chains in iptables. One of the form TABLE/NAME counts only in that table.
	Chains []string
	// ChainPrefixes begin the names of more chains, and SetPrefixes those of ipsets.
	ChainPrefixes, SetPrefixes []string
	// Family narrows the chains to iptables' or ip6tables'. It is empty for both.
	Family RuleFamily
	// IPVSLink is the network interface that holds the addresses of the owner's virtual servers. It goes with them.
	IPVSLink string
}

// RuleFamily is the name of iptables for an IP family.
type RuleFamily string

// The families.
const (
	IPv4Rules RuleFamily = "iptables"
	IPv6Rules RuleFamily = "ip6tables"
)

// HasChain reports one of the owner's.
func (o RuleOwner) HasChain(table, name string) bool {
	return slices.Contains(o.Chains, name) || slices.Contains(o.Chains, table+"/"+name) || hasAnyPrefix(name, o.ChainPrefixes)
}

func hasAnyPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
