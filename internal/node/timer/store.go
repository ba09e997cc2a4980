package timer

import (
	"bytes"
	"context"
	"errors"
	"time"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/shelf"
	"slipway/internal/userfile"
)

const (
	storeCheck   = "BackupStore"
	storeTimeout = 30 * time.Second
)

// StoreIsNew reports whether a control plane is about to use its store in a way that it has not yet.
// read gives the files as they are about to be.
func StoreIsNew(before, after *config.Backups, read func(string) ([]byte, error)) bool {
	if before == nil || before.To != after.To || before.S3 != after.S3 || !host.Exists(unitDir+BackupUnit+".timer") {
		return true
	}
	for _, file := range []string{after.CredentialsFile, after.CAFile} {
		now, _ := userfile.Read(file) // CheckServices reports one that is missing
		next, _ := read(file)
		if !bytes.Equal(now, next) {
			return true
		}
	}
	return false
}

// TryStore proves that the store takes a backup from this host. A restored cluster leaves it alone.
// cluster is nil for one that init is about to make.
func TryStore(ctx context.Context, spec *config.Spec, read func(string) ([]byte, error), cluster *kube.Client) finding.List {
	backups := spec.Settings.Backups
	if backups == nil || !spec.ControlPlane {
		return nil
	}
	if cluster != nil {
		pause, err := shelf.PauseRecord.Read(ctx, cluster)
		if err != nil {
			return finding.From(err)
		}
		if pause != nil {
			return finding.List{pause.Notice()}
		}
	}
	place := spec.Source.Place(config.SettingsKind, "backups.to")
	switch err := probe(ctx, *backups, read); {
	case err == nil:
		return nil
	case errors.Is(err, shelf.ErrCannotDelete):
		return finding.List{finding.Warnf(storeCheck, "%s takes backups, but old ones cannot be deleted there", backups.To).Quoting(err.Error()).At(place).
			Next("allow that; or have the store expire them, and set keep to more than it will hold")}
	default:
		return finding.List{finding.Errorf(storeCheck, "%s does not take a backup from this host", backups.To).Quoting(err.Error()).At(place).
			Next("check the place, its room, and the rights to write, read and list there; then run the same command again, "+
				"or go on without backups from this host with --ignore-preflight-errors=%s", storeCheck)}
	}
}

func probe(ctx context.Context, backups config.Backups, read func(string) ([]byte, error)) error {
	store, err := shelf.Open(backups.To, backups.S3, read)
	if err != nil {
		return err
	}
	if folder, local := store.(shelf.Folder); local {
		if err := check.Room(string(folder), 0).Err(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return shelf.Probe(ctx, store)
}
