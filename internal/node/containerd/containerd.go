// Package containerd plans the runtime's settings for pods and registries, and its restarts.
package containerd

import (
	"context"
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
	// UsualSocket is where it listens unless it is told otherwise.
	UsualSocket = "/run/containerd/containerd.sock"

	configFinding   = "ContainerdConfig"
	registryFinding = "Registries"
	patience        = 30 * time.Second
)

// PlanRestart restarts a containerd that is owed it, and waits until it answers the kubelet's calls. Containers keep running.
func PlanRestart(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !v.Owed(Owed) {
		return nil, nil
	}
	return []plan.Change{Restart(ctx, spec)}, nil
}

// Restart restarts containerd and waits until it answers. If it does not, a main config that this operation has changed is put back.
func Restart(ctx context.Context, spec *config.Spec) plan.Action {
	return restart(spec.Node.CRISocket, FindDaemon(ctx).Config)
}

func restart(socket, tries string) plan.Action {
	return plan.Action{Name: "restart containerd", Settles: Owed, Tries: tries, Do: func(ctx context.Context) error {
		service, err := host.Containerd()
		if err != nil {
			return err
		}
		began := time.Now()
		if err = service.Restart(ctx); err == nil {
			err = wait.Until(ctx, patience, func(ctx context.Context) error {
				return cri.With(socket, func(runtime *cri.Runtime) error {
					_, err := runtime.Status(ctx)
					return err
				})
			})
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		log, _ := service.Log(ctx, began) // the error alone will do
		return finding.Errorf("CRI", "containerd does not work after its restart").Quoting(err.Error()).Quoting(cause(log)...).At(tries).
			Next("see `%s`, correct the cause, and run the same command again", service.Hints().Log)
	}}
}

// cause is the last line of a log in which containerd gives up its CRI plugin, or exits.
func cause(log []string) []string {
	for _, line := range slices.Backward(log) {
		if strings.HasPrefix(line, "containerd: ") || strings.Contains(line, "failed to load plugin") && strings.Contains(line, ".cri") {
			return []string{line}
		}
	}
	return nil
}
