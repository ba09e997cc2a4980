package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"slipway/internal/finding"
)

const (
	damagedFinding = "BackupDamaged"
	gzipMagic      = "\x1f\x8b"
	ageMagic       = "age-encryption.org/"
)

// Archive is a backup that was read to its end and found whole. It holds all but the snapshot.
type Archive struct {
	Manifest
	Path      string
	Encrypted bool
	// ID is a hash of all its entries.
	ID string

	identities []age.Identity
}

// Open checks every byte of an archive, and writes nothing.
func Open(ctx context.Context, path string, identities []age.Identity) (*Archive, error) {
	a := &Archive{Path: path, identities: identities}
	return a, a.read(ctx, io.Discard)
}

// CopySnapshot reads the archive again. After an error, what was written is of no use.
func (a *Archive) CopySnapshot(ctx context.Context, w io.Writer) error {
	again := &Archive{Path: a.Path, identities: a.identities}
	if err := again.read(ctx, w); err != nil {
		return err
	}
	if again.ID != a.ID {
		return finding.Errorf(fileFinding, "%s was replaced after it had been checked", a.Path).Next("run the same command again")
	}
	return nil
}

func (a *Archive) read(ctx context.Context, snapshot io.Writer) error {
	if info, err := os.Stat(a.Path); err == nil && !info.Mode().IsRegular() {
		return finding.Errorf(fileFinding, "%s is not a plain file, and a backup is read twice", a.Path).Next("save the backup in a file, and name that")
	}
	file, err := os.Open(a.Path)
	if err != nil {
		return finding.Errorf(fileFinding, "cannot read %s", a.Path).Quoting(err.Error()).Next("name a file that `slipway backup` wrote")
	}
	defer func() { _ = file.Close() }()
	// Closing the file is what ends a read of gigabytes.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()

	target := &watchedWriter{Writer: snapshot}
	err = a.unpack(bufio.NewReaderSize(file, bufferSize), target)
	_, explained := errors.AsType[finding.Finding](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil || explained || target.failed:
		return err
	}
	fault := "is damaged"
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		fault = "is cut short"
	}
	return finding.Errorf(damagedFinding, "the backup %s %s", a.Path, fault).Quoting(err.Error()).Next("copy it again from where it is kept, or use another backup")
}

// watchedWriter tells a failure to write from a fault of the archive.
type watchedWriter struct {
	io.Writer
	failed bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.failed = err != nil
	return n, err
}

func (a *Archive) notOurs() finding.Finding {
	return finding.Errorf(fileFinding, "%s is not a slipway backup", a.Path).Next("name a file that `slipway backup` wrote; a bare etcd snapshot lacks the cluster's keys")
}

func (a *Archive) unpack(file *bufio.Reader, snapshot io.Writer) error {
	start, _ := file.Peek(len(ageMagic)) // a shorter file fails below
	a.Encrypted = string(start) == ageMagic
	var plain io.Reader = file
	switch {
	case a.Encrypted:
		var err error
		if plain, err = a.decrypt(file); err != nil {
			return err
		}
	case !bytes.HasPrefix(start, []byte(gzipMagic)):
		return a.notOurs()
	case len(a.identities) > 0:
		// Whoever passes a key relies on it, and this file may have been put in the real one's place.
		return finding.Errorf(keyFinding, "the backup %s is not encrypted, and a key was given", a.Path).Next("if it is the right file, leave the key out")
	}
	unzipped, err := gzip.NewReader(plain)
	if err != nil {
		return err
	}
	if err := a.readEntries(&reader{tar: tar.NewReader(unzipped)}, snapshot); err != nil {
		return err
	}
	// gzip's checksum and age's last chunk are checked only at their ends.
	_, err = io.Copy(io.Discard, unzipped)
	return err
}

func (a *Archive) readEntries(r *reader, snapshot io.Writer) error {
	encoded, err := r.content(manifestEntry)
	if _, other := errors.AsType[misplaced](err); other {
		return a.notOurs()
	} else if err != nil {
		return err
	}
	if err := a.decodeManifest(encoded); err != nil {
		return err
	}
	for _, name := range a.Files.Paths() {
		if !path.IsAbs(name) || path.Clean(name) != name {
			return fmt.Errorf("%q is not a clean, absolute path", name)
		}
		content, err := r.content(filesEntry + name)
		if err != nil {
			return err
		}
		a.Files.Replace(name, content)
	}
	if a.Etcd.Snapshot != nil {
		if err := r.copy(snapshot, SnapshotEntry, a.Etcd.Snapshot.Bytes); err != nil {
			return err
		}
	}
	found := r.sums
	recorded, err := r.content(sumsEntry)
	if err != nil {
		return err
	}
	if string(recorded) != found {
		return errors.New("its entries do not match their checksums")
	}
	if _, err := r.tar.Next(); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("something follows the checksums"), err)
	}
	a.ID = fmt.Sprintf("%x", sha256.Sum256(recorded))
	return nil
}

// decodeManifest looks at the version first: a later one may have changed any other field.
func (a *Archive) decodeManifest(encoded []byte) error {
	var head struct {
		Format  string
		Version int
	}
	switch err := json.Unmarshal(encoded, &head); {
	case err != nil:
		return err
	case head.Format != formatName:
		return a.notOurs()
	case head.Version != formatVersion:
		return finding.Errorf(fileFinding, "the backup %s is in format %d, and this slipway reads format %d", a.Path, head.Version, formatVersion).
			Next("use the slipway that wrote it, or a newer one")
	}
	return json.Unmarshal(encoded, &a.Manifest)
}

type reader struct {
	tar  *tar.Reader
	sums string
}

type misplaced struct{ want, found string }

func (m misplaced) Error() string { return fmt.Sprintf("it has %q where %q belongs", m.found, m.want) }

// copy reads the next entry, which must have this name and no more than limit bytes.
func (r *reader) copy(w io.Writer, name string, limit int64) error {
	header, err := r.tar.Next()
	switch {
	case err != nil:
		return err
	case header.Name != name:
		return misplaced{name, header.Name}
	case header.Size > limit:
		return fmt.Errorf("%s is too large, at %d bytes", name, header.Size)
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), r.tar); err != nil {
		return err
	}
	r.sums += sumLine(hash.Sum(nil), name)
	return nil
}

func (r *reader) content(name string) ([]byte, error) {
	var content bytes.Buffer
	err := r.copy(&content, name, largestFile)
	return content.Bytes(), err
}
