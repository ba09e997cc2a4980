package save

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/node/copies"
	"slipway/internal/shelf"
	"slipway/internal/userfile"
)

// round is one scheduled backup on its way into the store.
type round struct {
	Scheduled
	store   shelf.Shelf
	cluster string
	// existing are this cluster's backups there, oldest first.
	existing []shelf.Item
}

func (s Scheduled) openRound(ctx context.Context) (r round, err error) {
	r.Scheduled = s
	if r.cluster, err = s.clusterID(ctx); err != nil {
		return r, err
	}
	if r.store, err = shelf.Open(s.settings.To, s.settings.S3, userfile.Read); err != nil {
		return r, err
	}
	items, err := shelf.List(ctx, r.store)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // the first backup makes the folder
		return r, r.unwritten(err)
	}
	r.existing = slices.DeleteFunc(items, func(item shelf.Item) bool { return item.Cluster != r.cluster })
	return r, nil
}

func (r round) unwritten(cause error) error {
	return finding.Errorf("BackupFailed", "no backup was written to %s", r.settings.To).Quoting(cause.Error())
}

// write puts a backup into the store, and reads it back.
func (r round) write(ctx context.Context, inTheClear io.Writer) (shelf.Item, error) {
	recipients, err := backup.Keys{Recipients: r.settings.Recipients}.ForWriting()
	if err != nil {
		return shelf.Item{}, err
	}
	c, err := open(ctx, Options{Options: r.Options})
	if err != nil {
		return shelf.Item{}, err
	}
	defer c.Close()
	item, err := r.newItem(c.Manifest.Etcd.NoQuorum)
	if err != nil {
		return item, err
	}
	toStore := func(fill func(io.Writer) error) (err error) {
		sealed := backup.Sealed(recipients, func(w io.Writer) error { return fill(io.MultiWriter(w, inTheClear)) })
		if item.Bytes, err = shelf.Add(ctx, r.store, item.Name, sealed); err != nil {
			return r.unwritten(err)
		}
		return nil
	}
	folder, _ := r.store.(shelf.Folder) // an object store's room cannot be seen
	if folder != "" {
		if err := copies.RememberFolder(r.spec.Layout, string(folder)); err != nil { // the backup matters more, and may go to another disk
			r.v.Warn(finding.Warnf(shelf.Finding, "this host cannot note that %s holds backups, so a reset may not name it", folder).Quoting(err.Error()))
		}
	}
	if err := c.Save(ctx, toStore, string(folder)); err != nil {
		return item, err
	}
	r.v.Notef("wrote %s, and read it back", r.store.Place(item.Name))
	return item, nil
}

// newItem refuses a second backup of a member without a quorum. Its data cannot change, and more copies would only fill the store.
func (r round) newItem(noQuorum bool) (shelf.Item, error) {
	item := shelf.Item{Cluster: r.cluster, Time: time.Now().UTC().Truncate(time.Second), Taker: shelf.TakerID(r.spec.Node.Name)}
	switch {
	case noQuorum:
		item.Outage = shelf.NoQuorum
	case r.api == nil:
		item.Outage = shelf.NoAPI
	}
	for _, earlier := range slices.Backward(r.existing) {
		if !noQuorum || earlier.Outage != shelf.NoQuorum {
			break
		}
		if earlier.Taker == item.Taker {
			return item, r.lacksQuorum(earlier)
		}
	}
	return item.Named(len(r.settings.Recipients) > 0, r.existing), nil
}

func (r round) lacksQuorum(item shelf.Item) error {
	return finding.Errorf(etcd.QuorumFinding, "etcd has no quorum, so there is no good backup; this member's data is in %s", r.store.Place(item.Name)).
		Next("see `%s etcd members`; no earlier backup was deleted", r.Program)
}

// prove marks a backup as good if it is, and only then lets older ones go. It gives a good backup even when those could not be deleted.
func (r round) prove(ctx context.Context, item shelf.Item, rehearse func() error) (*shelf.Good, error) {
	if item.Outage == shelf.NoQuorum {
		return nil, r.lacksQuorum(item)
	}
	if err := rehearse(); err != nil {
		return nil, err
	}
	if err := shelf.MarkGood(ctx, r.store, item.Name, r.spec.Node.Name, r.settings.Rehearse); err != nil {
		return nil, err
	}
	deleted, err := shelf.Thin(ctx, r.store, item.Name, int(cmp.Or(r.settings.Keep, config.DefaultBackupsKept)), r.periods)
	for _, old := range deleted {
		r.v.Notef("deleted %s", r.store.Place(old))
	}
	return &shelf.Good{Time: item.Time, Node: r.spec.Node.Name, Place: r.store.Place(item.Name), Bytes: item.Bytes}, err
}
