package copies

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"slipway/internal/backup"
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/capture"
	"slipway/internal/plan"
	"slipway/internal/shelf"
)

// Finding names a failure to thin or encrypt the safety copies.
const Finding = "SafetyCopies"

// kept is how many of each kind stay: the newest, and the first of as many days.
const kept = 3

// Take writes a safety copy and reads it back. If the Settings name recipients it is encrypted, and its name ends in .age.
func Take(ctx context.Context, v plan.View, c *capture.Capture, path string) error {
	recipients, err := recipientsOf(c.Spec.Settings)
	if err != nil {
		return err
	}
	if len(recipients) > 0 {
		path += sealedSuffix
	}
	if err := write(ctx, c, path, recipients); err != nil {
		return err
	}
	v.Notef("wrote the backup %s, and read it back", path)
	Secure(ctx, v, c.Spec.Settings)
	return nil
}

// TakeUnencrypted is for a recovery, which must open its backup on a host that has no private key. Secure encrypts it afterwards.
func TakeUnencrypted(ctx context.Context, c *capture.Capture, path string) error {
	return write(ctx, c, path, nil)
}

// Taken gives the file that Take wrote for a path, or "".
func Taken(path string) string {
	for _, file := range []string{path + sealedSuffix, path} {
		if host.Exists(file) {
			return file
		}
	}
	return ""
}

func write(ctx context.Context, c *capture.Capture, path string, recipients []age.Recipient) error {
	dir, name := filepath.Split(path)
	toFolder := func(fill func(io.Writer) error) error {
		_, err := shelf.Add(ctx, shelf.Folder(dir), name, backup.Sealed(recipients, fill))
		return err
	}
	return c.Save(ctx, toFolder, filepath.Clean(dir))
}

func recipientsOf(settings config.Settings) ([]age.Recipient, error) {
	if settings.Backups == nil {
		return nil, nil
	}
	return backup.Keys{Recipients: settings.Backups.Recipients}.ForWriting()
}

// Secure thins the safety copies, and encrypts the rest if the Settings name recipients. It is for a cluster that has its quorum.
// A failure is only a warning, since it loses nothing.
func Secure(ctx context.Context, v plan.View, settings config.Settings) {
	recipients, err := recipientsOf(settings)
	if err == nil {
		err = secure(ctx, v, node.SafetyFolder, recipients)
	}
	if err != nil {
		v.Warn(finding.Warnf(Finding, "the earlier copies in %s could not all be thinned and encrypted", node.SafetyFolder).
			Quoting(err.Error()).Next("mend the cause; the next backup on this host tries again"))
	}
}

func secure(ctx context.Context, v plan.View, dir string, recipients []age.Recipient) error {
	all, err := safetyCopies(dir)
	if err != nil {
		return err
	}
	surplus := surplusOf(all, time.Now())
	var failures []error
	for _, held := range all {
		switch {
		case slices.Contains(surplus, held):
			v.Notef("deleting the old safety copy %s", held.path)
			failures = append(failures, remove(held.path))
		case len(recipients) > 0 && !strings.HasSuffix(held.path, sealedSuffix):
			v.Notef("encrypting %s", held.path)
			failures = append(failures, seal(ctx, held.path, recipients))
		}
	}
	return errors.Join(failures...)
}

// surplusOf thins each kind by itself, so that no copy of a lone member pushes out one of the quorum. A copy from the future does not count.
func surplusOf(all []safetyCopy, now time.Time) (surplus []safetyCopy) {
	byKind := map[string][]safetyCopy{}
	for _, held := range all {
		if !held.taken.After(now) {
			byKind[held.kind] = append(byKind[held.kind], held)
		}
	}
	for _, ofKind := range byKind {
		var taken []time.Time
		for _, held := range ofKind {
			taken = append(taken, held.taken)
		}
		indexes, _ := shelf.Surplus(taken, kept, endOfDay) // endOfDay cannot fail
		for _, n := range indexes {
			surplus = append(surplus, ofKind[n])
		}
	}
	return surplus
}

func endOfDay(at time.Time) (time.Time, error) {
	const day = 24 * time.Hour
	return at.Truncate(day).Add(day), nil
}

// seal deletes the unencrypted copy only once the encrypted one has been read back.
func seal(ctx context.Context, path string, recipients []age.Recipient) error {
	dir, name := filepath.Dir(path), fileName(path)+sealedSuffix
	measured, err := measure(path)
	if err != nil {
		return err
	}
	if err := check.Room(dir, measured.Bytes).Err(); err != nil {
		return err
	}
	content := backup.Sealed(recipients, func(w io.Writer) error { return writeTo(w, path) })
	// A run that was cut off while it deleted a folder has left the whole of it in the encrypted file, which must not be replaced.
	if _, err := shelf.Add(ctx, shelf.Folder(dir), freeName(dir, name), content); err != nil {
		return err
	}
	return remove(path)
}

// remove goes into no mount.
func remove(path string) error {
	if isFolder(path) {
		if err := host.EmptyDir(path); err != nil {
			return err
		}
	}
	return os.Remove(path)
}
