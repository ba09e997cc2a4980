package shelf

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway/internal/atomicfile"
)

// abandonedAfter is how long an unfinished file lies unchanged before its writer counts as dead. On a shared mount, that may be another host.
const abandonedAfter = 10 * time.Minute

// Folder is a Shelf on this machine.
type Folder string

// Place implements Shelf.
func (f Folder) Place(name string) string { return filepath.Join(string(f), name) }

// Put implements Shelf.
func (f Folder) Put(_ context.Context, name string, fill func(io.Writer) error) error {
	if err := atomicfile.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	f.sweep(name)
	return atomicfile.Stream(f.Place(name), 0o600, fill)
}

// sweep removes what killed backups of this name's kind have left. Each has a new name, so no later one would replace it.
func (f Folder) sweep(name string) {
	kind, _, _ := strings.Cut(name, "-")
	for _, file := range atomicfile.Unfinished(f.Place(name)) {
		info, err := os.Stat(file)
		if err == nil && strings.HasPrefix(info.Name(), "."+kind+"-") && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(file) // the next backup tries again
		}
	}
}

// Get implements Shelf.
func (f Folder) Get(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(f.Place(name))
}

// Delete implements Shelf.
func (f Folder) Delete(_ context.Context, name string) error { return atomicfile.Remove(f.Place(name)) }

// Sizes implements Shelf.
func (f Folder) Sizes(context.Context) (map[string]int64, error) {
	entries, err := os.ReadDir(string(f))
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, err
}
