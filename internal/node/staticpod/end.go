package staticpod

import (
	"context"
	"slices"

	"slipway/internal/cri"
	"slipway/internal/layout"
)

// End stops a static pod's container on a host whose kubelet does not run. An API server finishes its requests, and does not wait for its watches.
func End(ctx context.Context, l layout.Layout, runtime *cri.Runtime, pod cri.Pod, process cri.Process) error {
	containers, err := runtime.Containers(ctx, pod.Name)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(containers, func(c cri.Container) bool { return c.ID == process.ID }); at >= 0 {
		defer cutWatches(ctx, l, runtime, containers[at])()
	}
	return runtime.StopContainer(ctx, process.ID, process.Grace)
}
