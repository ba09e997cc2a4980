package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/plan"
)

const sysctlFile = "/etc/sysctl.d/90-slipway.conf"

// planKernel makes each setting now, and in the files that make it at boot.
func (i *installer) planKernel(_ context.Context, v plan.View) ([]plan.Change, error) {
	changes := []plan.Change{plan.File{Path: i.root + "/etc/modules-load.d/slipway.conf", Content: []byte("overlay\nbr_netfilter\n"), Mode: 0o644}}
	// A module may be built in, so these go by what it provides.
	filesystems, _ := v.ReadFile(i.root + "/proc/filesystems")
	if !strings.Contains(string(filesystems), "overlay") {
		changes = append(changes, i.planModule(v, "overlay")...)
	}
	if !v.Exists(i.root + "/proc/sys/net/bridge") {
		changes = append(changes, i.planModule(v, "br_netfilter")...)
	}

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

// planModule only warns of a module that the host does not have: many pod networks do without.
func (i *installer) planModule(v plan.View, module string) []plan.Change {
	modprobe := i.find("modprobe")
	if modprobe == "" || exec.Command(i.root+modprobe, "--dry-run", module).Run() != nil {
		v.Warn(finding.Warnf("KernelModule", "the kernel module %s is not loaded, and modprobe does not find it", module).
			Next("install the modules of the running kernel, unless the runtime and the pod network do without it"))
		return nil
	}
	return []plan.Change{plan.Action{Name: "load the kernel module " + module, Do: func(ctx context.Context) error {
		if output, err := exec.CommandContext(ctx, i.root+modprobe, module).CombinedOutput(); err != nil {
			return finding.Errorf("KernelModule", "cannot load the kernel module %s: %v", module, err).Quoting(strings.TrimSpace(string(output))).
				Next("load it yourself, then run the same command again")
		}
		return nil
	}}}
}
