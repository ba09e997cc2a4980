package fleet

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/install"
	"slipway/internal/release"
	"slipway/internal/ui"
)

// previewRuntimes asks each node whose runtime slipway installed what its bundle would do to that.
func (r *run) previewRuntimes(ctx context.Context) error {
	for _, h := range r.hosts {
		h.runtime = install.RuntimeResult{}
	}
	own := filter(r.members(), func(h *host) bool { return h.facts.OwnRuntime && h.Bundle != "" })
	return r.everywhere(own, func(h *host, listen listener) error {
		planned, err := h.provisioner.Plan(ctx, h.conn, r.want(h, install.Runtime))
		h.runtime = planned.Runtime
		for _, kept := range h.runtime.Kept {
			listen(ui.Event{Finding: &kept})
		}
		return err
	})
}

// withRuntime adds the runtime's upgrade to a node's step, so that one drain serves both. step may be empty.
func withRuntime(h *host, step Step) Step {
	var work []string
	switch {
	case len(h.runtime.Moves) > 0:
		work = []string{"move " + strings.Join(h.runtime.Moves, ", ")}
	case h.runtime.Restarts:
		work = []string{"restart containerd"}
	default:
		return step
	}
	if step.Action == "" {
		step.Action = Runtime
	} else {
		work = append(work, step.Summary)
	}
	step.Summary, step.runtime = strings.Join(work, ", and "), true
	// Containers outlive a restart, but not one that fails.
	step.restartsEtcd = step.restartsEtcd || h.ControlPlane() && h.runtime.Restarts
	return step
}

// runtimeLags reports a Node whose status is from before the restart, and so proves nothing by being Ready.
func (h *host) runtimeLags(node *corev1.Node) bool {
	reported, isContainerd := strings.CutPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "containerd://")
	return isContainerd && h.runtime.Containerd != "" && !release.AtLeast(reported, h.runtime.Containerd)
}
