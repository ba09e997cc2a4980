package copies

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"time"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/shelf"
)

// A control plane that leaves hands its backups to one that stays: List and Send on the one, Keep on the other, and then Drop on the first.

const handOverFinding = "BackupHandOver"

// Copy is a backup on the host that leaves, as one file.
type Copy struct {
	Path string
	// Name is the file's. It differs from Path's for a folder, which travels packed.
	Name   string
	Bytes  int64
	SHA256 string
}

func measure(path string) (Copy, error) {
	hash, size := sha256.New(), new(counter)
	err := writeTo(io.MultiWriter(hash, size), path)
	return Copy{Path: path, Name: fileName(path), Bytes: int64(*size), SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// List gives the backups that are the host's own. A record that vouches for one comes after it.
func List(folders []Folder) (all []Copy, err error) {
	for _, folder := range folders {
		if folder.Mounted {
			continue
		}
		for _, path := range folder.Backups {
			measured, err := measure(path)
			if err != nil {
				return nil, finding.Errorf(handOverFinding, "cannot read the backup %s, so it cannot be kept elsewhere", path).Quoting(err.Error()).
					Next("mend it or delete it, and run the same command again")
			}
			all = append(all, measured)
		}
	}
	return all, nil
}

// Send writes the copies one after the other.
func Send(w io.Writer, all []Copy) error {
	for _, sent := range all {
		if err := writeTo(w, sent.Path); err != nil {
			return err
		}
	}
	return nil
}

// Homes says where a host puts the backups that it is handed.
type Homes struct {
	// Scheduled is empty if the Settings name no folder. Those backups then go with the safety copies.
	Scheduled, Safety string
}

// Keep stores what Send wrote, and reads each file back. It replaces nothing.
func Keep(ctx context.Context, from io.Reader, all []Copy, homes Homes) error {
	for _, sent := range all {
		if err := keep(ctx, io.LimitReader(from, sent.Bytes), sent, homes); err != nil {
			return finding.Errorf(handOverFinding, "cannot keep %s of the host that leaves, so that host was not reset", sent.Path).Quoting(err.Error()).
				Next("mend the cause, or move that backup away yourself; then run the same command again")
		}
	}
	return nil
}

func keep(ctx context.Context, content io.Reader, sent Copy, homes Homes) error {
	dir, name, err := homes.place(sent.Name)
	if err != nil {
		return err
	}
	for ; host.Exists(filepath.Join(dir, name)); name = secondLater(name) {
		present, err := measure(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		if present.SHA256 == sent.SHA256 {
			_, err := io.Copy(io.Discard, content)
			return err
		}
	}
	if err := check.Room(dir, sent.Bytes).Err(); err != nil {
		return err
	}
	_, err = shelf.Add(ctx, shelf.Folder(dir), name, func(w io.Writer) error {
		hash := sha256.New()
		size, err := io.Copy(io.MultiWriter(w, hash), content)
		if err == nil && hex.EncodeToString(hash.Sum(nil)) != sent.SHA256 {
			err = fmt.Errorf("the %d bytes that came are not the %d that were listed", size, sent.Bytes)
		}
		return err
	})
	return err
}

// place takes only a backup's name, so that the other host cannot choose what is written here.
func (h Homes) place(sent string) (dir, name string, err error) {
	switch {
	case sent != filepath.Base(sent) || !isBackup(sent):
		return "", "", fmt.Errorf("%q is not the name of a backup", sent)
	case shelf.Owns(sent):
		return cmp.Or(h.Scheduled, h.Safety), sent, nil
	case sent == filepath.Base(node.RecoveryFile): // under that name it would count as this host's own recovery
		return h.Safety, filepath.Base(node.SafetyPath("survivor", time.Now())) + archiveSuffix, nil
	}
	return h.Safety, sent, nil
}

var timeInName = regexp.MustCompile(`\d{8}T\d{6}Z`)

// secondLater tells apart two copies that different hosts took in one second.
func secondLater(name string) string {
	return timeInName.ReplaceAllStringFunc(name, func(text string) string {
		taken, _ := time.Parse(node.SafetyTime, text) // an impossible date becomes the earliest
		return taken.Add(time.Second).Format(node.SafetyTime)
	})
}

func freeName(dir, name string) string {
	for host.Exists(filepath.Join(dir, name)) {
		name = secondLater(name)
	}
	return name
}

// Drop deletes the backups that another host has kept, if they are still what it was sent, and the parts of unfinished ones.
// It gives the folders as they are afterwards.
func Drop(folders []Folder, kept []Copy) ([]Folder, error) {
	hashes := map[string]string{}
	for _, elsewhere := range kept {
		hashes[elsewhere.Path] = elsewhere.SHA256
	}
	var dirs []string
	for _, folder := range folders {
		dirs = append(dirs, folder.Path)
		if folder.Mounted {
			continue
		}
		going := folder.Unfinished
		for _, path := range folder.Backups {
			if now, err := measure(path); err == nil && now.SHA256 == hashes[path] {
				going = append(going, path)
			}
		}
		for _, path := range going {
			if err := remove(path); err != nil {
				return nil, err
			}
		}
	}
	return look(dirs)
}
