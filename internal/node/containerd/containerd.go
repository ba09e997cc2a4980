// Package containerd plans the runtime's settings for registries, and its restarts.
package containerd

import (
	"bytes"
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

const (
	// Owed names containerd's restart.
	Owed = "containerd"
	// ConfigFile is its main config.
	ConfigFile = "/etc/containerd/config.toml"

	registryFinding = "Registries"
	patience        = 30 * time.Second
)

// PlanRestart restarts a containerd that is owed it, and waits until it answers the kubelet's calls. Containers keep running.
func PlanRestart(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !v.Owed(Owed) {
		return nil, nil
	}
	return []plan.Change{Restart(spec)}, nil
}

// Restart restarts containerd and waits until it answers.
func Restart(spec *config.Spec) plan.Action {
	return plan.Action{Name: "restart containerd", Settles: Owed, Do: func(ctx context.Context) error {
		service, err := host.Containerd()
		if err != nil {
			return err
		}
		if err = service.Restart(ctx); err == nil {
			err = wait.Until(ctx, patience, func(ctx context.Context) error {
				return cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
					_, err := runtime.Status(ctx)
					return err
				})
			})
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		return finding.Errorf("CRI", "containerd does not work after its restart").Quoting(err.Error()).At(ConfigFile).
			Next("see `%s`, correct the cause, and run the same command again", service.Hints().Log)
	}}
}

// PlanRegistries makes containerd pull as the Settings say, and restarts it if its main config had to change.
func PlanRegistries(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	registries := spec.Settings.Registries
	if spec.Layout.Windows() || !strings.Contains(spec.Node.CRISocket, "containerd") {
		if len(registries) > 0 {
			v.Warn(finding.Warnf(registryFinding, "this node does not get the cluster's registries, which are only for containerd on Linux").
				Next("give its runtime the same mirrors by hand"))
		}
		return nil, nil
	}
	old, _ := v.ReadFile(ConfigFile) // containerd runs without one
	dir, next, err := withHostsFolder(old)
	if err != nil && len(registries) > 0 {
		return nil, finding.Errorf(registryFinding, "containerd cannot be given the cluster's registries").Quoting(err.Error()).At(ConfigFile).
			Next("set config_path = %q in the file's registry section, in place of any mirrors there; then run the same command again", defaultHostsFolder)
	}
	changes := planOutdated(v, dir, registries)
	for _, name := range slices.Sorted(maps.Keys(registries)) {
		file, err := hostsFile(v, spec, dir, name)
		if err != nil {
			return nil, err
		}
		changes = append(changes, file)
	}
	edited := len(registries) > 0 && !bytes.Equal(old, next)
	if edited {
		main := plan.File{Path: ConfigFile, Content: next, Mode: 0o644, Owes: []string{Owed}}
		if info, err := os.Stat(ConfigFile); err == nil {
			main.Mode = info.Mode().Perm()
		}
		main.Secret = bytes.Contains(old, []byte("auth"))
		changes = append(changes, main)
	}
	if edited || v.Owed(Owed) {
		changes = append(changes, Restart(spec))
	}
	return changes, nil
}
