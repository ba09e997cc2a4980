package install

import (
	"context"
	"fmt"
	"os"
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
	if before, _ := v.ReadFile(i.root + sysctlFile); i.IPv6 || strings.Contains(string(before), "net.ipv6.") {
		settings = append(settings, "net.ipv6.conf.all.forwarding", "net.ipv6.conf.default.forwarding")
	}
	var content []byte
	for _, setting := range settings {
		content = fmt.Appendf(content, "%s = 1\n", setting)
	}
	changes = append(changes, plan.File{Path: i.root + sysctlFile, Content: content, Mode: 0o644})
	for _, setting := range settings {
		// The bridge's settings appear with its module, and start as 1.
		path := i.root + "/proc/sys/" + strings.ReplaceAll(setting, ".", "/")
		if now, err := v.ReadFile(path); err == nil && strings.TrimSpace(string(now)) != "1" {
			changes = append(changes, plan.Action{Name: "set " + setting + " to 1", Do: func(context.Context) error { return os.WriteFile(path, []byte("1\n"), 0o644) }})
		}
	}
	return changes, nil
}
