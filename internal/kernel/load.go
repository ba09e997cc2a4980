package kernel

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/plan"
)

const modulesFile = "/etc/modules-load.d/slipway.conf"

// Prepare refuses a host that lacks one of the modules, and loads those that nothing else would.
func (k Kernel) Prepare(ctx context.Context, v plan.View, needs []Need, ignored []string) ([]plan.Change, error) {
	if err := v.Judge(k.Check(ctx, needs).Ignoring(ignored)); err != nil {
		return nil, err
	}
	var modules []string
	for _, need := range needs {
		// Where the host has iptables, the kubelet's first rule loads the connection tracker.
		if need.Module == BridgeNetfilter || need.Module == Conntrack && !host.Exists(k.Root+"/usr/sbin/iptables") {
			modules = append(modules, need.Module)
		}
	}
	return k.Load(ctx, v, modules...), nil
}

// Load loads the modules now and at each boot. It passes over those that are built in, and those that the host lacks.
func (k Kernel) Load(ctx context.Context, v plan.View, modules ...string) []plan.Change {
	var actions []plan.Change
	var unlisted []string
	atBoot := k.loadedAtBoot(v)
	for _, module := range modules {
		now := k.state(ctx, module)
		if now == loadable {
			actions = append(actions, k.load(module))
		}
		if (now == loadable || now == loaded) && !slices.Contains(atBoot, module) {
			unlisted = append(unlisted, module)
		}
	}
	if unlisted == nil {
		return actions
	}
	before, _ := v.ReadFile(k.Root + modulesFile) // a new host has none
	lines := append(strings.Split(strings.TrimSpace(string(before)), "\n"), unlisted...)
	content := strings.TrimSpace(strings.Join(lines, "\n")) + "\n"
	return append([]plan.Change{plan.File{Path: k.Root + modulesFile, Content: []byte(content), Mode: 0o644}}, actions...)
}

// Lacks reports a module that the host does not have, or will not load.
func (k Kernel) Lacks(ctx context.Context, module string) bool {
	now := k.state(ctx, module)
	return now == missing || now == blocked
}

func (k Kernel) loadedAtBoot(v plan.View) []string {
	files := []string{k.Root + modulesFile, k.Root + "/etc/modules"}
	for _, dir := range []string{"/etc/modules-load.d", "/usr/lib/modules-load.d"} {
		more, _ := filepath.Glob(k.Root + dir + "/*.conf") // the pattern is valid
		files = append(files, more...)
	}
	var modules []string
	for _, file := range files {
		content, _ := v.ReadFile(file) // one that cannot be read loads nothing
		for line := range strings.Lines(string(content)) {
			modules = append(modules, strings.ReplaceAll(strings.TrimSpace(line), "-", "_"))
		}
	}
	return modules
}

func (k Kernel) load(module string) plan.Action {
	return plan.Action{Name: "load the kernel module " + module, Do: func(ctx context.Context) error {
		if _, err := k.Modprobe(ctx, module); err != nil {
			return finding.Errorf(Finding, "cannot load the kernel module %s", module).Quoting(err.Error()).
				Next("load it yourself, then run the same command again")
		}
		return nil
	}}
}
