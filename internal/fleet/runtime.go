package fleet

import (
	"context"
	"fmt"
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
	own := filter(r.members(), func(h *host) bool { return h.facts.OwnRuntime && h.Bundle != "" && !r.keepsKubelet(h) })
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
	var parts []string
	switch {
	case len(h.runtime.Moves) > 0:
		parts = []string{"move " + strings.Join(h.runtime.Moves, ", ")}
	case h.runtime.Restarts:
		parts = []string{"restart containerd"}
	default:
		return step
	}
	if step.Action == "" {
		step.Action = "runtime"
	} else {
		parts = append(parts, step.Summary)
	}
	step.Summary, step.work = strings.Join(parts, ", and "), append([]work{installs(install.Runtime)}, step.work...)
	step.expects = append(step.expects, h.reportsRuntime)
	if h.runtime.Restarts {
		step.proof = isSteady
		// Containers outlive a restart, but not one that fails.
		if h.ControlPlane() {
			step.etcd = restartsMember
		}
	}
	return step
}

// reportsRuntime fails a Node whose status is from before the restart, and so proves nothing by being Ready.
func (h *host) reportsRuntime(node *corev1.Node) error {
	reported, isContainerd := strings.CutPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "containerd://")
	if isContainerd && h.runtime.Containerd != "" && !release.AtLeast(reported, h.runtime.Containerd) {
		return fmt.Errorf("its runtime last reported as %s", node.Status.NodeInfo.ContainerRuntimeVersion)
	}
	return nil
}
