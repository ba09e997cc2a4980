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
}

// HasChain reports one of the owner's.
func (o RuleOwner) HasChain(name string) bool {
	return slices.ContainsFunc(o.ChainPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
