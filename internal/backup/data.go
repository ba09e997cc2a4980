package backup

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/etcd"
	"slipway/internal/finding"
)

// Data is the snapshot on its way into a member's data folder. Each stage can be cut short and run again.
type Data struct {
	Member etcd.Local
	// Token is unique to one restore. It gives the cluster a new ID, so that an old member that comes back is a stranger.
	Token string
}

// markerFile holds the token. It is the last file to be written, and moves with the data.
const markerFile = "slipway-restore"

// The work is done inside the data folder, which may be a disk of its own.
func (d Data) workDir() string { return filepath.Join(d.Member.DataDir, "restoring") }
func (d Data) staged() string  { return filepath.Join(d.workDir(), "data", "member") }
func (d Data) live() string    { return filepath.Join(d.Member.DataDir, "member") }

func (d Data) marks(dir string) bool {
	token, err := os.ReadFile(filepath.Join(dir, markerFile))
	return err == nil && string(token) == d.Token
}

// Staged reports whether the new data is ready beside the old.
func (d Data) Staged() bool { return d.marks(d.staged()) }

// InPlace reports whether the new data has taken the old one's place.
func (d Data) InPlace() bool { return d.marks(d.live()) }

// Stage builds the new data, and touches nothing that a running etcd uses. After an error nothing is left of it.
func (d Data) Stage(ctx context.Context, a *Archive) error {
	return d.StageFrom(ctx, func(ctx context.Context, w io.Writer) (int64, error) {
		return a.Etcd.Snapshot.Revision, a.CopySnapshot(ctx, w)
	})
}

// Stream writes a snapshot, and gives a revision that it holds.
type Stream func(context.Context, io.Writer) (revision int64, err error)

// StageFrom is Stage for any snapshot.
func (d Data) StageFrom(ctx context.Context, source Stream) error {
	err := d.stage(ctx, source)
	if err == nil {
		return nil
	}
	_ = os.RemoveAll(d.workDir()) // the next run tries again
	if _, explained := errors.AsType[finding.Finding](err); explained || ctx.Err() != nil {
		return err
	}
	if errors.Is(err, syscall.ENOSPC) {
		return diskFull(d.Member.DataDir)
	}
	return finding.Errorf("RestoreEtcd", "cannot make etcd's data in %s from the snapshot", d.Member.DataDir).Quoting(err.Error()).
		Next("check that disk, or use another backup; the present data is untouched")
}

func (d Data) stage(ctx context.Context, source Stream) error {
	if err := errors.Join(os.RemoveAll(d.workDir()), atomicfile.MkdirAll(filepath.Dir(d.Member.DataDir), 0o755), atomicfile.MkdirAll(d.workDir(), 0o700)); err != nil {
		return err
	}
	snapshot := filepath.Join(d.workDir(), "snapshot.db")
	var revision int64
	if err := atomicfile.Stream(snapshot, 0o600, func(w io.Writer) (err error) {
		revision, err = source(ctx, w)
		return err
	}); err != nil {
		return err
	}
	if err := d.build(snapshot, revisionBump(revision, time.Now())); err != nil {
		return err
	}
	if err := os.Remove(snapshot); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(d.staged(), markerFile), []byte(d.Token), 0o600)
}

// revisionBump takes the revision past any that a client has seen, or it would trust its cache. A fixed amount fails
// the second time that one backup is restored, so the new revision is the time, counted in ten-thousandths of a second.
func revisionBump(revision int64, now time.Time) uint64 {
	if bump := now.UnixMicro()/100 - revision; bump > 0 {
		return uint64(bump)
	}
	return 1_000_000_000 // the clock is behind that of an earlier restore
}

// Aside is where Swap leaves the old data. It is "" when there is none.
func (d Data) Aside(suffix string) string {
	if _, err := os.Lstat(d.live()); err != nil {
		return ""
	}
	return d.live() + suffix
}

// Swap puts the staged data in place, and renames what was there. etcd must be stopped.
func (d Data) Swap(suffix string) error {
	if err := d.swapLog(suffix); err != nil {
		return err
	}
	if aside := d.Aside(suffix); aside != "" {
		if err := atomicfile.Rename(d.live(), aside); err != nil {
			return err
		}
	}
	if err := atomicfile.Rename(d.staged(), d.live()); err != nil {
		return err
	}
	return os.RemoveAll(d.workDir())
}

// swapLog serves a member whose write-ahead log is in a folder of its own, and so perhaps on another disk.
func (d Data) swapLog(suffix string) error {
	dir := d.Member.WALDir
	if dir == "" || dir == filepath.Join(d.live(), "wal") {
		return nil
	}
	aside := filepath.Join(dir, "wal"+suffix)
	err := eachSegment(dir, func(name string) error {
		return errors.Join(atomicfile.MkdirAll(aside, 0o700), atomicfile.Rename(filepath.Join(dir, name), filepath.Join(aside, name)))
	})
	if err != nil {
		return err
	}
	fresh := filepath.Join(d.staged(), "wal")
	return eachSegment(fresh, func(name string) error {
		segment, err := os.Open(filepath.Join(fresh, name))
		if err != nil {
			return err
		}
		defer func() { _ = segment.Close() }()
		return atomicfile.Stream(filepath.Join(dir, name), 0o600, func(w io.Writer) error {
			_, err := io.Copy(w, segment)
			return err
		})
	})
}

func eachSegment(dir string, do func(name string) error) error {
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && filepath.Ext(entry.Name()) == ".wal" {
			err = do(entry.Name())
		}
	}
	return err
}
