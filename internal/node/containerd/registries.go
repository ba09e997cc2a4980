package containerd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/plan"
)

// PlanRegistries makes containerd pull as the Settings say, and restarts it if its main config had to change.
// placed lists the files that a fleet keeps on this node. slipway adds no login to one of those, as the fleet would take it out again.
func PlanRegistries(ctx context.Context, v plan.View, spec *config.Spec, placed []string) ([]plan.Change, error) {
	if spec.Layout.Windows() || !strings.Contains(spec.Node.CRISocket, "containerd") {
		if len(spec.Settings.Registries) > 0 {
			v.Warn(finding.Warnf(registryFinding, "this node does not get the cluster's registries, which are only for containerd on Linux").
				Next("give its runtime the same mirrors by hand"))
		}
		return nil, nil
	}
	daemon := FindDaemon(ctx)
	if slices.Contains(placed, ConfigFile) && daemon.Config != ConfigFile && daemon.readOnly() {
		return daemon.planPlacedConfig(ctx, v, spec)
	}
	return daemon.planRegistries(ctx, v, spec, slices.Contains(placed, daemon.Config))
}

// planPlacedConfig makes containerd read the config that a fleet has placed, in place of its system's read-only one.
func (d Daemon) planPlacedConfig(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	dropIn, err := d.planDropIn(ctx)
	if err != nil {
		return nil, err
	}
	d.Config = ConfigFile
	changes, err := d.planRegistries(ctx, v, spec, true)
	files := slices.DeleteFunc(changes, func(change plan.Change) bool {
		_, isRestart := change.(plan.Action)
		return isRestart
	})
	return append(files, dropIn, restart(spec.Node.CRISocket, configDropIn)), err
}

func (d Daemon) planRegistries(ctx context.Context, v plan.View, spec *config.Spec, placed bool) ([]plan.Change, error) {
	old, _ := v.ReadFile(d.Config) // containerd runs without one
	next := withoutLogins(old)
	var changes []plan.Change
	var err error
	if len(spec.Settings.Registries) == 0 {
		changes = d.planNoRegistries(ctx, v, next)
	} else if changes, next, err = d.planSomeRegistries(ctx, v, spec, next, placed); err != nil {
		return nil, err
	}
	edit, err := d.planWrite(ctx, v, old, next)
	if err != nil {
		return nil, err
	}
	changes = append(changes, edit.Files...)
	if len(edit.Files) > 0 || v.Owed(Owed) {
		changes = append(changes, edit.Restart(spec.Node.CRISocket))
	}
	return changes, nil
}

// planNoRegistries takes away the hosts.toml files that slipway has written.
func (d Daemon) planNoRegistries(ctx context.Context, v plan.View, main []byte) []plan.Change {
	settings, _ := parseConfig(main) // a config that cannot be read is no obstacle to a node without registries
	if d.imports(main) != nil {      // only then is containerd asked, since that slows every init
		settings, _ = d.effective(ctx, main)
	}
	dir, _ := settings.registry().folder()
	return planOutdated(v, dir, nil)
}

// planSomeRegistries gives the hosts.toml files, and the main config that they need.
func (d Daemon) planSomeRegistries(ctx context.Context, v plan.View, spec *config.Spec, main []byte, placed bool) ([]plan.Change, []byte, error) {
	now, err := d.effective(ctx, main)
	if err != nil {
		return nil, nil, d.refusal("correct the file", err.Error())
	}
	dir, inUse := now.registry().folder()
	if old := now.registry().oldSettings(); old != nil {
		return nil, nil, d.refusal("remove those from the file and its imports, and give their mirrors and CAs in the Settings' registries",
			"it drops its CRI plugin when it has both a config_path and "+strings.Join(old, ", "))
	}
	registries, wanted := spec.Settings.Registries, logins{}
	changes := planOutdated(v, dir, registries)
	for _, name := range slices.Sorted(maps.Keys(registries)) {
		file, err := hostsFile(v, spec, dir, name, wanted)
		if err != nil {
			return nil, nil, err
		}
		changes = append(changes, file)
	}
	if wanted = wanted.missingIn(now); now.Version >= headerServesTokens {
		wanted = nil
	}
	if placed && len(wanted) > 0 {
		v.Warn(finding.Warnf(registryFinding, "this containerd cannot log in to %s with a token, as Docker Hub, GHCR and Harbor ask", strings.Join(wanted.hosts(), ", ")).
			At(d.Config).Next("the fleet places that file, so add registry.configs.HOST.auth to its source; or use containerd 2.3"))
		wanted = nil
	}
	if inUse && len(wanted) == 0 {
		return changes, main, nil
	}
	if !inUse {
		main, err = withHostsFolder(main, dir)
	}
	if err == nil {
		main, err = withLogins(main, wanted)
	}
	if err != nil {
		return nil, nil, d.refusal("correct its registry section", err.Error())
	}
	return changes, main, d.prove(ctx, main, dir, wanted)
}

// prove asks containerd whether an edited config would take effect. In containerd 1, an import replaces a plugin's whole section.
func (d Daemon) prove(ctx context.Context, main []byte, dir string, wanted logins) error {
	then, err := d.effective(ctx, main)
	if err != nil {
		return d.refusal("correct the file", err.Error())
	}
	var lost []string
	if got, inUse := then.registry().folder(); !inUse || got != dir {
		lost = append(lost, fmt.Sprintf("config_path = %q", dir))
	}
	for _, host := range wanted.missingIn(then).hosts() {
		lost = append(lost, fmt.Sprintf("configs.%q.auth", host))
	}
	if lost == nil {
		return nil
	}
	return d.refusal("set "+strings.Join(lost, " and ")+" in the registry section of the last file that has settings for the CRI plugin",
		"its imports override the registry section", strings.Join(d.imports(main), " "))
}

func (d Daemon) refusal(remedy string, evidence ...string) error {
	return finding.Errorf(registryFinding, "containerd cannot be given the cluster's registries").Quoting(evidence...).At(d.Config).
		Next("%s; then run the same command again", remedy)
}
