// Package copies looks after the backups on a host's own disk: the safety copies from before risky changes, and a schedule's folder.
package copies

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"

	"slipway/internal/node"
)

const (
	archiveSuffix = ".tar.gz"
	sealedSuffix  = ".age"
)

// safetyName matches those of node.SafetyPath. With no suffix it is a folder: a member's data, as a recovery copies it.
var safetyName = regexp.MustCompile(`^(before|survivor|etcd)(?:-.+)?-(\d{8}T\d{6}Z)(?:\.tar\.gz(?:\.age)?)?$`)

// safetyCopy is a file or a folder in node.SafetyFolder.
type safetyCopy struct {
	path string
	// kind is the first word of its name.
	kind  string
	taken time.Time
}

// safetyCopies lists them oldest first.
func safetyCopies(dir string) (found []safetyCopy, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		parts := safetyName.FindStringSubmatch(entry.Name())
		if parts == nil {
			continue
		}
		if taken, err := time.Parse(node.SafetyTime, parts[2]); err == nil {
			found = append(found, safetyCopy{path: filepath.Join(dir, entry.Name()), kind: parts[1], taken: taken})
		}
	}
	slices.SortStableFunc(found, func(a, b safetyCopy) int { return a.taken.Compare(b.taken) })
	return found, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// fileName is the name that a copy has as one file.
func fileName(path string) string {
	if isFolder(path) {
		return filepath.Base(path) + archiveSuffix
	}
	return filepath.Base(path)
}

// writeTo gives a copy as one file. A folder is packed, to the same bytes each time.
func writeTo(w io.Writer, path string) error {
	if isFolder(path) {
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		packed := tar.NewWriter(compressed)
		return errors.Join(packed.AddFS(os.DirFS(path)), packed.Close(), compressed.Close())
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(w, file)
	return err
}
