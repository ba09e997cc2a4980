package restore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
)

// A recovery restores a survivor's own backup in place. That gives etcd a new identity and a later revision, and moves the old data aside.

// Recovery names the backup that a survivor has made of itself.
type Recovery struct {
	// Path is where the backup lies before the recovery, and afterwards.
	Path string
	// Log is the member's as the backup was planned. A member that has gone further since has writes that the backup lacks.
	Log etcd.Log
}

// CheckRecovery makes every check of the restore, and gets its images. leaving are the URLs of the members that will be stopped first.
func CheckRecovery(ctx context.Context, archive *backup.Archive, leaving []string, options Options) error {
	options.onlyCheck, options.leaving = true, leaving
	options.Phase = node.Preflight // a single phase keeps no journal
	_, err := Run(ctx, archive, options)
	return err
}

// Recover has the survivor's backup restored, or carries on with the one whose restore has stopped the member.
func Recover(ctx context.Context, recovery Recovery, l layout.Layout, restore func(*backup.Archive) error) error {
	if !node.Recovering(l) {
		if err := recovery.begin(l); err != nil {
			return err
		}
	}
	archive, err := backup.Open(ctx, node.RecoveryFile, nil)
	if err != nil {
		return err
	}
	if err := restore(archive); err != nil {
		return err
	}
	return atomicfile.Rename(node.RecoveryFile, recovery.Path)
}

func (r Recovery) begin(l layout.Layout) error {
	local, err := etcd.ReadLocal(os.ReadFile, l)
	if err != nil {
		return err
	}
	var now etcd.Log
	if local != nil {
		now, _ = local.ReadLog() // a log that cannot be read is not the planned one
	}
	if now != r.Log {
		return finding.Errorf("PlanOutdated", "the member has gone on since its backup was planned, so it was left as it is").
			Next("run the same command again, which shows a new plan")
	}
	if err := retireRecoveryFile(); err != nil {
		return err
	}
	return atomicfile.Rename(r.Path, node.RecoveryFile)
}

// retireRecoveryFile keeps the backup of a recovery that was given up, under a name that no later one takes for its own.
func retireRecoveryFile() error {
	info, err := os.Stat(node.RecoveryFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.Rename(node.RecoveryFile, node.SafetyPath("survivor", info.ModTime().Add(-time.Second))+".tar.gz")
}
