package proxymode

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/host"
)

// IPVSLink holds the Services' addresses in IPVS mode.
const IPVSLink = "kube-ipvs0"

// markChain is one to which a pod network's plugin for host ports can be told to jump.
const markChain = "KUBE-MARK-MASQ"

// The chains are listed by name, since others begin with KUBE- too: the kubelet's three, and kube-router's.
var (
	sharedChains     = []string{"KUBE-SERVICES", "KUBE-POSTROUTING", "KUBE-FORWARD", "KUBE-PROXY-FIREWALL"}
	iptablesChains   = []string{"filter/KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES", "KUBE-NODEPORTS", "KUBE-PROXY-CANARY"}
	iptablesPrefixes = []string{"KUBE-SVC-", "KUBE-SVL-", "KUBE-EXT-", "KUBE-FW-", "KUBE-SEP-", "KUBE-XLB-"}
	ipvsChains       = []string{"KUBE-NODE-PORT", "KUBE-LOAD-BALANCER", "KUBE-SOURCE-RANGES-FIREWALL", "KUBE-IPVS-FILTER", "KUBE-IPVS-OUT-FILTER"}
	ipvsSetPrefixes  = []string{
		"KUBE-6-", "KUBE-CLUSTER-IP", "KUBE-EXTERNAL-IP", "KUBE-HEALTH-CHECK-", "KUBE-IPVS-", "KUBE-LOAD-BALANCER", "KUBE-LOOP-BACK", "KUBE-NODE-PORT-",
	}
)

// unusedBy is all that kube-proxy's other modes make, and this one does not.
func unusedBy(mode Mode) host.RuleOwner {
	var owner host.RuleOwner
	if mode != IPTables {
		owner.Chains, owner.ChainPrefixes = iptablesChains, iptablesPrefixes
	}
	if mode != IPVS {
		owner.Chains = slices.Concat(owner.Chains, ipvsChains)
		owner.SetPrefixes, owner.IPVSLink = ipvsSetPrefixes, IPVSLink
	}
	if mode != NFTables {
		owner.Tables = []string{"kube-proxy"}
		return owner
	}
	owner.Chains = slices.Concat(owner.Chains, sharedChains)
	if userOfMarkChain() == "" {
		owner.Chains = append(owner.Chains, markChain)
	}
	return owner
}

// userOfMarkChain is a pod network's file that names the chain, or "".
func userOfMarkChain() string {
	files, _ := filepath.Glob("/etc/cni/net.d/*.conf*") // the pattern is well formed
	for _, file := range files {
		if content, _ := os.ReadFile(file); strings.Contains(string(content), markChain) { // the runtime passes over one that cannot be read
			return file
		}
	}
	return ""
}

// flannelRules are those that flannel makes beside a mode.
func flannelRules(nftables bool) host.RuleOwner {
	if nftables {
		return host.RuleOwner{Tables: []string{"flannel-ipv4", "flannel-ipv6"}}
	}
	return host.RuleOwner{ChainPrefixes: []string{"FLANNEL-"}}
}

// remove deletes rules, looks again, and says how many there were.
func remove(ctx context.Context, owner host.RuleOwner) (count int, err error) {
	before, err := host.ListPacketRules(ctx, owner)
	if err == nil && len(before) == 0 {
		return 0, nil
	}
	var left []string
	if err = host.DeletePacketRules(ctx, owner); err == nil {
		left, err = host.ListPacketRules(ctx, owner)
	}
	if err != nil {
		left = append(left, err.Error())
	}
	if len(left) > 0 {
		return 0, finding.Errorf(RemainsFinding, "cannot delete all the rules of kube-proxy's former mode").Quoting(firstFew(left)...).
			Next("reboot the host, and run the same command again")
	}
	return len(before), nil
}

func firstFew(lines []string) []string {
	const shown = 6
	if len(lines) <= shown {
		return lines
	}
	return append(lines[:shown:shown], "and more")
}
