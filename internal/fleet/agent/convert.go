package agent

import (
	"context"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/op/convert"
)

// ReadKubelet asks for the settings with which a node's kubelet runs.
type ReadKubelet struct{}

func (ReadKubelet) answer(ctx context.Context, _ env) (convert.Kubelet, error) {
	return convert.ReadKubelet(ctx)
}

// MarkConversion begins a conversion on a control plane, or with Done ends it there.
type MarkConversion struct{ Done bool }

// Effects implements Change.
func (MarkConversion) Effects() Effects { return Effects{Command: condition.Convert} }

func (t MarkConversion) carryOut(ctx context.Context, e env) error {
	if t.Done {
		return convert.End(ctx, e.Options)
	}
	return convert.Begin(ctx, e.Options)
}

// MoveKubelet takes Kubespray's kubelet to the usual files and unit.
type MoveKubelet struct {
	Config
	Stored config.Stored
}

// Effects implements Change.
func (MoveKubelet) Effects() Effects {
	return Effects{Command: condition.Convert, RestartsKubelet: true, DisturbsPods: true}
}

func (t MoveKubelet) carryOut(ctx context.Context, e env) error {
	file, options, err := t.asApply(ctx, e)
	if err != nil {
		return err
	}
	return convert.MoveKubelet(ctx, file, convert.KubeletOptions{Options: e.Options, Stored: t.Stored, Files: *options.Files})
}

// PreviewConversion gives an event for each change that a MoveKubelet would make, and a warning for what would hold RemoveProxy up.
type PreviewConversion struct{ Move MoveKubelet }

func (t PreviewConversion) answer(ctx context.Context, e env) (None, error) {
	if err := t.Move.carryOut(ctx, e.dryRun()); err != nil {
		return None{}, err
	}
	found, err := convert.CheckProxy()
	if err != nil {
		return None{}, err
	}
	return None{}, e.judge(found)
}

// RemoveProxy ends Kubespray's proxy on a worker. The host refuses while anything is connected to it.
type RemoveProxy struct{}

// Effects implements Change.
func (RemoveProxy) Effects() Effects { return Effects{Command: condition.Convert} }

func (RemoveProxy) carryOut(ctx context.Context, e env) error {
	return convert.RemoveProxy(ctx, e.Options)
}
