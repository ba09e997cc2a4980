package agent

import (
	"context"
	"io"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/op/save"
)

// Backup sends an archive to the operator, in "data" events. It is never on the host's disk.
type Backup struct{ capture.Choice }

func (t Backup) answer(ctx context.Context, e env) (*backup.Manifest, error) {
	toOperator := func(fill func(io.Writer) error) error { return fill(e.data) }
	return save.Run(ctx, toOperator, save.Options{Options: e.Options, Choice: t.Choice})
}

// SaveAside backs the cluster up on the host, before a risky change.
type SaveAside struct{ Path string }

// Effects implements Change.
func (SaveAside) Effects() Effects {
	return Effects{Command: condition.Backup, Checks: true, CopiesData: true}
}

func (t SaveAside) carryOut(ctx context.Context, e env) error {
	if err := atomicfile.MkdirAll(node.SafetyFolder, 0o700); err != nil {
		return err
	}
	_, err := save.Run(ctx, backup.ToFile(t.Path, nil), save.Options{Options: e.Options})
	return err
}

// ResumeBackups ends the pause that a restore has begun.
type ResumeBackups struct{}

// Effects implements Change.
func (ResumeBackups) Effects() Effects { return Effects{Command: condition.ResumeBackups} }

func (ResumeBackups) carryOut(ctx context.Context, e env) error { return save.Resume(ctx, e.Options) }
