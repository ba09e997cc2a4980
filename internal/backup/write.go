package backup

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"slipway/internal/atomicfile"
	"slipway/internal/etcd"
	"slipway/internal/finding"
)

// The entries of an archive, in their order.
const (
	manifestEntry = "manifest.json"
	filesEntry    = "files"
	// SnapshotEntry is in the format of `etcdctl snapshot save`.
	SnapshotEntry = "etcd/snapshot.db"
	sumsEntry     = "SHA256SUMS"
)

const (
	fileFinding = "BackupFile"
	bufferSize  = 256 << 10
)

// Source is (*etcd.Client).Snapshot.
type Source func(ctx context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error)

// CheckTarget refuses a path at which a backup would destroy something, or would not be found again.
func CheckTarget(path string, overwrite bool) error {
	info, err := os.Stat(path)
	switch {
	case path == "-" || err == nil && !info.Mode().IsRegular():
		return finding.Errorf(fileFinding, "%s is not a plain file, which a backup must be", path).Next("name a file, such as /root/cluster.backup")
	case err == nil && !overwrite:
		return finding.Errorf(fileFinding, "%s already exists", path).Next("choose another name, or pass --overwrite")
	}
	// A missing folder may be a disk that is not mounted.
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return finding.Errorf(fileFinding, "cannot write %s", path).Quoting(err.Error()).Next("make or mount its folder")
	}
	return nil
}

// Leftovers warns of the hidden files that killed backups have left beside path. They are not removed:
// on a shared disk, nothing shows for certain that another host has stopped writing one.
func Leftovers(path string) finding.List {
	files := atomicfile.Unfinished(path)
	if len(files) == 0 {
		return nil
	}
	return finding.List{finding.Warnf(fileFinding, "an earlier run has left unfinished files, which take space and may hold the cluster's keys").
		Quoting(files...).Next("delete them, unless another backup is being written there now")}
}

// Sink keeps the archive that fill writes, or after an error nothing.
type Sink func(fill func(io.Writer) error) error

// ToFile makes a file that only its owner reads. No recipients leave the encryption out.
func ToFile(path string, recipients []age.Recipient) Sink {
	return func(fill func(io.Writer) error) error {
		err := atomicfile.Stream(path, 0o600, Sealed(recipients, fill))
		if errors.Is(err, syscall.ENOSPC) {
			return diskFull(path)
		}
		return err
	}
}

// Sealed encrypts what fill writes, if there are recipients.
func Sealed(recipients []age.Recipient, fill func(io.Writer) error) func(io.Writer) error {
	if len(recipients) == 0 {
		return fill
	}
	return func(out io.Writer) error {
		sealed, err := age.Encrypt(out, recipients...)
		if err != nil {
			return finding.Errorf(keyFinding, "cannot encrypt to these recipients").Quoting(err.Error()).Next("name recipients of one kind")
		}
		releaseScrypt()
		if err := fill(sealed); err != nil {
			return err
		}
		return sealed.Close()
	}
}

// Save writes an archive and completes the manifest. A nil source leaves the snapshot out.
func Save(ctx context.Context, to Sink, m *Manifest, source Source) error {
	return to(func(out io.Writer) error {
		buffered := bufio.NewWriterSize(out, bufferSize)
		return errors.Join(write(ctx, buffered, m, source), buffered.Flush())
	})
}

func diskFull(path string) finding.Finding {
	return finding.Errorf("DiskSpace", "the disk that holds %s is full", path).Next("free some space and run the same command again")
}

func write(ctx context.Context, out io.Writer, m *Manifest, source Source) error {
	compressed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // the level is valid
	m.Format, m.Version, m.Created = formatName, formatVersion, time.Now().UTC().Truncate(time.Second)
	w := &writer{tar: tar.NewWriter(compressed), time: m.Created}
	if source == nil {
		if err := w.head(m); err != nil {
			return err
		}
	} else {
		hash := sha256.New()
		_, err := source(ctx, func(s etcd.Snapshot) (io.Writer, error) {
			m.Etcd.Snapshot = &Snapshot{Version: s.Version, Revision: s.Revision, Bytes: s.Bytes}
			if err := w.head(m); err != nil {
				return nil, err
			}
			return io.MultiWriter(w.tar, hash), w.begin(SnapshotEntry, s.Bytes)
		})
		if err != nil {
			return err
		}
		w.sums += sumLine(hash.Sum(nil), SnapshotEntry)
	}
	if err := w.add(sumsEntry, []byte(w.sums)); err != nil {
		return err
	}
	return errors.Join(w.tar.Close(), compressed.Close())
}

type writer struct {
	tar  *tar.Writer
	time time.Time
	sums string
}

// head writes all that comes before the snapshot.
func (w *writer) head(m *Manifest) error {
	encoded, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := w.add(manifestEntry, encoded); err != nil {
		return err
	}
	for _, path := range m.Files.Paths() {
		if err := w.add(filesEntry+path, m.Files[path].Content); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) begin(name string, size int64) error {
	return w.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.time})
}

func (w *writer) add(name string, content []byte) error {
	if err := w.begin(name, int64(len(content))); err != nil {
		return err
	}
	sum := sha256.Sum256(content)
	w.sums += sumLine(sum[:], name)
	_, err := w.tar.Write(content)
	return err
}

// sumLine is as sha256sum prints it.
func sumLine(sum []byte, name string) string { return fmt.Sprintf("%x  %s\n", sum, name) }
