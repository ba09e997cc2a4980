package agent

import (
	"context"
	"io"

	"slipway/internal/backup"
	"slipway/internal/condition"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/node/copies"
	"slipway/internal/op/save"
)

// Backup sends an archive to the operator, in "data" events. It is never on the host's disk.
type Backup struct{ capture.Choice }

func (t Backup) answer(ctx context.Context, e env) (*backup.Manifest, error) {
	toOperator := func(fill func(io.Writer) error) error { return fill(e.data) }
	return save.Run(ctx, toOperator, save.Options{Options: e.Options, Choice: t.Choice})
}

// ReadControlPlane asks for a control plane's part of a backup, which has its keys.
type ReadControlPlane struct{}

func (ReadControlPlane) answer(ctx context.Context, e env) (capture.ControlPlane, error) {
	return save.ReadControlPlane(ctx, e.Options)
}

// BackupFor is Backup on an etcd host whose member has no quorum, and serves no control plane.
type BackupFor struct{ ControlPlane capture.ControlPlane }

func (t BackupFor) answer(ctx context.Context, e env) (*backup.Manifest, error) {
	toOperator := func(fill func(io.Writer) error) error { return fill(e.data) }
	return save.RunFor(ctx, toOperator, t.ControlPlane, e.Options)
}

// SaveAside backs the cluster up on the host, before a risky change. An encrypted file gets .age after its Path.
type SaveAside struct {
	Path string
	// ForStop makes it a part of a stop, which also goes on where some hosts are stopped already.
	ForStop bool
}

// Effects implements Change.
func (t SaveAside) Effects() Effects {
	if t.ForStop {
		return Effects{Command: condition.Stop, Checks: true, CopiesData: true}
	}
	return Effects{Command: condition.Backup, Checks: true, CopiesData: true}
}

func (t SaveAside) carryOut(ctx context.Context, e env) error {
	return save.Aside(ctx, t.Path, e.Options)
}

// ResumeBackups ends the pause that a restore has begun.
type ResumeBackups struct{}

// Effects implements Change.
func (ResumeBackups) Effects() Effects { return Effects{Command: condition.ResumeBackups} }

func (ResumeBackups) carryOut(ctx context.Context, e env) error { return save.Resume(ctx, e.Options) }

// ListBackups asks for the backups on the host's own disk. Folder is the Settings', or "".
type ListBackups struct{ Folder string }

func (t ListBackups) answer(context.Context, env) ([]copies.Copy, error) {
	folders, err := copies.Folders(host.Layout(), t.Folder)
	if err != nil {
		return nil, err
	}
	return copies.List(folders)
}

// SendBackups sends them to the operator, in "data" events.
type SendBackups struct{ Copies []copies.Copy }

func (t SendBackups) answer(_ context.Context, e env) (None, error) {
	return None{}, copies.Send(e.data, t.Copies)
}

// KeepBackups stores those of a host that leaves, which follow the task on its input.
type KeepBackups struct {
	Folder string
	Copies []copies.Copy
}

// Effects implements Change.
func (KeepBackups) Effects() Effects { return Effects{Command: condition.Prepare} }

func (t KeepBackups) carryOut(ctx context.Context, e env) error {
	if err := copies.Keep(ctx, e.input, t.Copies, copies.Homes{Scheduled: t.Folder, Safety: node.SafetyFolder}); err != nil {
		return err
	}
	e.view("backup").Notef("kept %d file(s) of backups from the host that leaves, and read them back", len(t.Copies))
	return nil
}
