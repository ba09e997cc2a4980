package task

import (
	"context"

	"slipway/internal/atomicfile"
	"slipway/internal/backup"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/op/restore"
	"slipway/internal/op/save"
)

// SafetyFolder holds the backups that slipway takes before a risky change.
const SafetyFolder = "/var/backups/slipway"

// saveAside backs the cluster up on this host.
func (r Request) saveAside(ctx context.Context, options node.Options) error {
	if err := atomicfile.MkdirAll(SafetyFolder, 0o700); err != nil {
		return err
	}
	_, err := save.Run(ctx, backup.ToFile(r.Path, nil), save.Options{Options: options})
	return err
}

// recoveryFile is there for as long as a recovery is unfinished.
const recoveryFile = SafetyFolder + "/recovery.tar.gz"

// recoverEtcd backs a survivor up and restores it. That gives etcd a new identity and a later revision, and moves the old data aside.
func (r Request) recoverEtcd(ctx context.Context, options node.Options) error {
	if !recovering(host.Layout()) {
		if err := (Request{Path: recoveryFile}).saveAside(ctx, options); err != nil {
			return err
		}
	}
	archive, err := backup.Open(ctx, recoveryFile, nil)
	if err != nil {
		return err
	}
	if _, err := restore.Run(ctx, archive, restore.Options{Options: options, Ignored: r.Ignored, Confirm: func(restore.Result) error { return nil }}); err != nil {
		return err
	}
	return atomicfile.Rename(recoveryFile, r.Path)
}

func recovering(l layout.Layout) bool {
	unfinished, _ := node.Unfinished(l, node.Restore) // restore reports a damaged journal
	return unfinished && host.Exists(recoveryFile)
}
