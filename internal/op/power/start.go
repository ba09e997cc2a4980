package power

import (
	"context"
	"time"

	"slipway/internal/condition"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

// Release lets the kubelet start again. The host counts as stopped until Start has seen to that.
func Release(ctx context.Context, options node.Options) error {
	if err := awaitRuntime(ctx, options.Program); err != nil {
		return err
	}
	return change(ctx, options, "start/release",
		node.StopRecord{}.File(host.Layout()),
		plan.File{Path: node.KubeletHold, Remove: true, Quiet: true},
		reloadSystemd(),
	)
}

// Start follows Release. The record goes last, so that a run which is cut off is repeated.
func Start(ctx context.Context, options node.Options) error {
	kubelet, err := host.Kubelet()
	if err != nil {
		return err
	}
	status, err := kubelet.Status(ctx)
	if err != nil {
		return err
	}
	var changes []plan.Change
	if !status.Active {
		changes = append(changes, plan.Action{Name: "start the kubelet", Do: kubelet.Restart})
	}
	changes = append(changes, plan.File{Path: node.StopPath(host.Layout()), Remove: true, Quiet: true})
	return change(ctx, options, "start/kubelet", changes...)
}

func change(ctx context.Context, options node.Options, step string, changes ...plan.Change) (err error) {
	options.Command = condition.Start
	n, err := node.OpenHost(ctx, options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	return n.Complete(ctx, []plan.Step{{Name: step, Plan: plan.Always(changes...)}})
}

// runtimeTimeout is how long the container runtime gets on a host that has just booted.
const runtimeTimeout = time.Minute

func awaitRuntime(ctx context.Context, program string) error {
	return wait.Until(ctx, runtimeTimeout, func(ctx context.Context) error {
		_, err := Running(ctx, program)
		return err
	})
}
