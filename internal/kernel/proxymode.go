package kernel

import (
	"context"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
)

const (
	ipvs = "ip_vs"
	// oldestForNFTables is the first kernel on which kube-proxy starts in that mode.
	oldestForNFTables = "5.13"
)

// CheckProxyMode is Check for a running node whose kube-proxy is to get another mode. It also asks what no list of modules tells.
func (k Kernel) CheckProxyMode(ctx context.Context, spec *config.Spec) finding.List {
	found := k.Check(ctx, OfKubeProxy(spec))
	switch spec.KubeProxy.String("mode") {
	case "nftables":
		if running, err := version.ParseGeneric(k.release()); err == nil && running.LessThan(version.MustParseGeneric(oldestForNFTables)) {
			found = append(found, finding.Errorf(Finding, "the kernel %s is too old for kube-proxy's nftables mode", k.release()).
				Next("boot the host with %s or later, or set `mode: iptables`", oldestForNFTables))
		}
	case "ipvs":
		if k.state(ctx, ipvs) == unknown && !host.Exists(k.Root+"/proc/net/ip_vs") {
			found = append(found, finding.Errorf(Finding, "the kernel %s has no IPVS", k.release()).
				Next("load the module %s, or choose another mode for kube-proxy", ipvs))
		}
	}
	return found
}
