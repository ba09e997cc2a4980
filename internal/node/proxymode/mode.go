// Package proxymode changes the way in which kube-proxy serves Services: with iptables, IPVS or nftables.
//
// kube-proxy does little of that itself. At its start in nftables mode it removes most rules of the other two, and in those it removes
// its nftables tables. It does so before it writes its own. Between iptables and IPVS it removes nothing.
package proxymode

import (
	"cmp"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
)

// Mode is a value of `mode` in the KubeProxyConfiguration.
type Mode string

// The modes.
const (
	IPTables Mode = "iptables"
	IPVS     Mode = "ipvs"
	NFTables Mode = "nftables"
)

// The names of the findings.
const (
	Finding = string(condition.ModeChange)
	// RemainsFinding names rules of a mode that is not in use.
	RemainsFinding = "KubeProxyRemains"
	// LossFinding names something that a host relies on, and that the new mode lacks.
	LossFinding = "KubeProxyLoss"
)

// Of is the mode that a config asks for.
func Of(spec *config.Spec) Mode { return cmp.Or(Mode(spec.KubeProxy.String("mode")), IPTables) }

// Changes reports two configs that both run kube-proxy, in different modes.
func Changes(from, to *config.Spec) bool {
	return Of(from) != Of(to) && !from.Cluster.Proxy.Disabled && !to.Cluster.Proxy.Disabled
}

// Cost warns of what a change of mode interrupts, and of what works differently afterwards.
func Cost(from, to *config.Spec) finding.Finding {
	var costs []string
	add := func(applies bool, cost string) {
		if applies {
			costs = append(costs, cost)
		}
	}
	leavesIPVS, getsNFTables := Of(from) == IPVS, Of(to) == NFTables
	scheduler := cmp.Or(from.KubeProxy.String("ipvs", "scheduler"), "rr")
	strictARP, _ := from.KubeProxy.Bool("ipvs", "strictARP")
	liberal, _ := to.KubeProxy.Bool("conntrack", "tcpBeLiberal")
	masquerades, _ := to.KubeProxy.Bool("iptables", "masqueradeAll")
	stillMasquerades, _ := to.KubeProxy.Bool("nftables", "masqueradeAll")

	add(getsNFTables || Of(from) == NFTables, "while a node's kube-proxy starts, new connections to Services through that node fail")
	add(leavesIPVS, "the connections that IPVS carries through a node break at its turn")
	add(leavesIPVS, "a Service's pods are chosen at random, and no longer by the IPVS scheduler "+scheduler)
	add(leavesIPVS, "a Service's address no longer answers ping")
	add(leavesIPVS && strictARP, "ipvs.strictARP has no effect, and is not needed: no interface has the Services' addresses")
	add(getsNFTables && len(to.KubeProxy.Strings("nodePortAddresses")) == 0,
		"NodePorts answer only on each Node's own address; to keep them on a host's others, set nodePortAddresses")
	add(losesLocalNodePorts(Of(from), to), "NodePorts no longer answer on 127.0.0.1")
	add(getsNFTables, "kube-proxy no longer opens a host's iptables firewall for NodePorts and forwarded packets")
	add(getsNFTables && Of(from) == IPTables && !liberal,
		"on a kernel before 6.1, long connections may be reset unless conntrack.tcpBeLiberal is true")
	add(getsNFTables && masquerades && !stillMasquerades, "iptables.masqueradeAll has no effect; the field for this mode is nftables.masqueradeAll")
	add(getsNFTables, "a pod network other than slipway's flannel may need a setting for this mode")
	add(getsNFTables, "at each start, kube-proxy may delete every virtual server of the kernel's load balancer, such as keepalived's")
	add(Of(to) == IPVS, "kube-proxy deletes other programs' IPVS virtual servers, unless ipvs.excludeCIDRs has their addresses")
	return finding.Warnf(Finding, "kube-proxy's mode changes from %s to %s, which has these costs", Of(from), Of(to)).Quoting(costs...).
		Next("to keep things as they are, set `mode: %s`", Of(from))
}

// losesLocalNodePorts goes by the rule that only the iptables mode serves 127.0.0.1 unasked.
func losesLocalNodePorts(from Mode, to *config.Spec) bool {
	addresses := to.KubeProxy.Strings("nodePortAddresses")
	return from == IPTables && Of(to) != IPTables && !slices.Contains(addresses, "localhost")
}
