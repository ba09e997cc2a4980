// Package shelf keeps a schedule's backups, in a folder or an object store.
package shelf

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
)

// Shelf holds files by name.
type Shelf interface {
	// Put keeps what fill writes, or after an error nothing.
	Put(ctx context.Context, name string, fill func(io.Writer) error) error
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	Delete(ctx context.Context, name string) error
	// Sizes lists all that is there, whoever put it.
	Sizes(ctx context.Context) (map[string]int64, error)
	// Place is a file's path or URL.
	Place(name string) string
}

// Open reaches out to nothing yet. read gives the files that an object store's settings name.
func Open(place string, store config.S3, read func(string) ([]byte, error)) (Shelf, error) {
	if strings.HasPrefix(place, config.S3Scheme) {
		return openBucket(place, store, read)
	}
	return folder(place), nil
}

// Item is a scheduled backup.
type Item struct {
	Name string `json:"name"`
	// Cluster starts the UID of its kube-system namespace, which outlasts a rotation and a restore.
	Cluster string    `json:"cluster"`
	Time    time.Time `json:"time"`
	Bytes   int64     `json:"bytes"`
}

const timeInName = "20060102T150405Z"

var ownName = regexp.MustCompile(`^slipway-([0-9a-f]{12})-(\d{8}T\d{6}Z)\.tar\.gz(\.age)?$`)

// ClusterID shortens a UID for a name.
func ClusterID(uid string) string { return fmt.Sprintf("%.12s", strings.ReplaceAll(uid, "-", "")) }

// Name is that of a new backup.
func Name(cluster string, now time.Time, encrypted bool) string {
	name := "slipway-" + cluster + "-" + now.UTC().Format(timeInName) + ".tar.gz"
	if encrypted {
		return name + ".age"
	}
	return name
}

// List gives the scheduled backups, oldest first. Files with any other name are not slipway's.
func List(ctx context.Context, s Shelf) (items []Item, err error) {
	sizes, err := s.Sizes(ctx)
	for name, size := range sizes {
		if parts := ownName.FindStringSubmatch(name); parts != nil {
			if taken, err := time.Parse(timeInName, parts[2]); err == nil {
				items = append(items, Item{name, parts[1], taken, size})
			}
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(a.Time.Compare(b.Time), strings.Compare(a.Name, b.Name)) })
	return items, err
}

// Add puts a file there and reads it back. One that does not come back as it was written is deleted.
func Add(ctx context.Context, s Shelf, name string, fill func(io.Writer) error) (size int64, err error) {
	written, stored := sha256.New(), sha256.New()
	if err := s.Put(ctx, name, func(w io.Writer) error { return fill(io.MultiWriter(w, written)) }); err != nil {
		return 0, err
	}
	content, err := s.Get(ctx, name)
	if err == nil {
		size, err = io.Copy(stored, content)
		_ = content.Close()
	}
	if err == nil && !bytes.Equal(written.Sum(nil), stored.Sum(nil)) {
		err = errors.New("it is not what was written")
	}
	if err != nil {
		return 0, errors.Join(fmt.Errorf("%s cannot be read back: %w", s.Place(name), err), s.Delete(ctx, name))
	}
	return size, nil
}

// Thin deletes a cluster's oldest backups, so that keep are left. newest always stays, whatever the clocks say.
func Thin(ctx context.Context, s Shelf, cluster, newest string, keep int) (deleted []string, err error) {
	items, err := List(ctx, s)
	items = slices.DeleteFunc(items, func(item Item) bool { return item.Cluster != cluster || item.Name == newest })
	for ; err == nil && len(items) >= max(keep, 1); items = items[1:] {
		if err = s.Delete(ctx, items[0].Name); err == nil {
			deleted = append(deleted, items[0].Name)
		}
	}
	return deleted, err
}

type folder string

func (f folder) Place(name string) string { return filepath.Join(string(f), name) }

func (f folder) Put(_ context.Context, name string, fill func(io.Writer) error) error {
	if err := atomicfile.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	// Each backup has a new name, so no later one would clear away what a killed one has left.
	unfinished, _ := filepath.Glob(f.Place(".slipway-*.tar.gz*")) // a folder with an odd name only goes unswept
	for _, file := range unfinished {
		_ = os.Remove(file)
	}
	return atomicfile.Stream(f.Place(name), 0o600, fill)
}

func (f folder) Get(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(f.Place(name))
}

func (f folder) Delete(_ context.Context, name string) error { return atomicfile.Remove(f.Place(name)) }

func (f folder) Sizes(context.Context) (map[string]int64, error) {
	entries, err := os.ReadDir(string(f))
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, err
}
