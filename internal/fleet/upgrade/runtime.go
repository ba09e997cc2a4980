package upgrade

import (
	"context"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/provision"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/release"
	"slipway/internal/ui"
)

// CompareBundles asks each node what its bundle would do to its runtime and its images.
func (p *Planner) CompareBundles(ctx context.Context, session *engine.Session) error {
	var mu sync.Mutex
	p.Runtimes, p.compared = map[*survey.Host]install.RuntimeResult{}, map[*survey.Host]agent.BundleDifferences{}
	own := p.fleet.Members().Except(p.keepsKubelet)
	if !p.holdsBack() {
		own = append(own, p.fleet.EtcdVoters().Where((*survey.Host).Present)...)
	}
	own = own.Where(func(h *survey.Host) bool { return h.Bundle != "" })
	return session.Everywhere(own, func(h *survey.Host, listen agent.Listener) error {
		query, err := provision.Preview(p.Supply(h).Bundle, p.Want(h, install.Runtime))
		if err != nil {
			return err
		}
		planned, err := engine.Ask(ctx, session, h, agent.CompareBundle{PreviewInstall: query}, nil)
		for _, kept := range planned.Runtime.Kept {
			listen(ui.Event{Finding: &kept})
		}
		mu.Lock()
		defer mu.Unlock()
		p.Runtimes[h], p.compared[h] = planned.Runtime, planned
		return err
	})
}

// withRuntime adds the runtime's upgrade to a node's step, so that one drain serves both. step may be empty.
func (p *Planner) withRuntime(h *survey.Host, step engine.Step) engine.Step {
	runtime := p.Runtimes[h]
	var summary string
	switch {
	case len(runtime.Moves) > 0:
		summary = "move " + strings.Join(runtime.Moves, ", ")
	case runtime.Restarts:
		summary = "restart containerd"
	default:
		return step
	}
	if step.Empty() {
		step.Action, step.Summary = "runtime", summary
	} else {
		step.Summary = summary + ", and " + step.Summary
	}
	task := agent.Install{Want: p.Want(h, install.Runtime), KeepsRuntime: !runtime.Restarts}
	step.Work = append([]engine.Work{engine.Install(p.Supply(h).Bundle, task)}, step.Work...)
	step.Expects = append(step.Expects, reportsRuntime(runtime.Containerd))
	return step
}

// reportsRuntime fails a Node whose status is from before the restart, and so proves nothing by being Ready.
func reportsRuntime(containerd string) func(*corev1.Node) error {
	return func(node *corev1.Node) error {
		reported, isContainerd := strings.CutPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "containerd://")
		if isContainerd && containerd != "" && !release.AtLeast(reported, containerd) {
			return fmt.Errorf("its runtime last reported as %s", node.Status.NodeInfo.ContainerRuntimeVersion)
		}
		return nil
	}
}
