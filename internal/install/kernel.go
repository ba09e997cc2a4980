package install

import (
	"context"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/kernel"
	"slipway/internal/plan"
)

const sysctlFile = "/etc/sysctl.d/90-slipway.conf"

// planKernel makes each setting now, and in the files that make it at boot.
func (i *installer) planKernel(ctx context.Context, v plan.View) ([]plan.Change, error) {
	running := kernel.Running()
	running.Root = i.root
	// Only a warning, since other snapshotters do without it. Preflight judges the modules that depend on the cluster's config.
	if running.Lacks(ctx, kernel.Overlay) {
		v.Warn(finding.Warnf(kernel.Finding, "the kernel module %s cannot be loaded", kernel.Overlay).
			Next("install the modules of the running kernel and let modprobe load them, unless containerd uses another snapshotter"))
	}
	changes := running.Load(ctx, v, kernel.Overlay, kernel.BridgeNetfilter, kernel.Conntrack)

	settings := []string{"net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"}
	var values []sysctl
	for _, name := range settings {
		values = append(values, sysctl{name, "1"})
	}
	if before, _ := v.ReadFile(i.root + sysctlFile); i.IPv6 || strings.Contains(string(before), "net.ipv6.") {
		values = append(values, ipv6Forwarding(v, i.root, string(before))...)
	}
	return append(changes, planSysctls(v, i.root, values)...), nil
}
