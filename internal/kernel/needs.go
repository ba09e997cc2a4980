// Package kernel knows which kernel modules a node needs, finds those that a host lacks, and loads those that nothing else would.
package kernel

import (
	"slipway/internal/config"
)

// The modules that the kernel does not load when they are first used.
const (
	Overlay         = "overlay"
	BridgeNetfilter = "br_netfilter"
	Conntrack       = "nf_conntrack"
)

// Need is a module, and the program that does not work without it.
type Need struct{ Module, For string }

func needs(program string, modules ...string) []Need {
	list := make([]Need, len(modules))
	for i, module := range modules {
		list[i] = Need{Module: module, For: program}
	}
	return list
}

// OfKubeProxy follows kube-proxy's mode. It is empty for a cluster without kube-proxy.
func OfKubeProxy(spec *config.Spec) []Need {
	const program = "kube-proxy"
	if spec.Cluster.Proxy.Disabled || spec.Layout.Windows() {
		return nil
	}
	switch spec.KubeProxy.String("mode") {
	case "nftables":
		return needs(program, Conntrack, "nf_tables", "nft_ct", "nft_nat", "nft_masq", "nft_numgen", "nft_fib_ipv4", "nft_reject_ipv4")
	case "ipvs":
		return needs(program, Conntrack, ipvs, "dummy", "ip_set", "xt_set", "xt_comment", "xt_conntrack", "xt_mark")
	default:
		return needs(program, Conntrack, "xt_addrtype", "xt_comment", "xt_conntrack", "xt_mark", "xt_nat", "xt_statistic")
	}
}

// OfPodNetwork is empty unless the pod network is slipway's flannel.
func OfPodNetwork(spec *config.Spec) []Need {
	if !spec.RunsFlannel() || spec.Layout.Windows() {
		return nil
	}
	list := needs("flannel", BridgeNetfilter, "bridge", "veth", "vxlan")
	if spec.Settings.EnforcesPolicies() {
		list = append(list, OfPolicyEnforcer()...)
	}
	return list
}
