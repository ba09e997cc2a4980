// Package shelf keeps a schedule's backups, in a folder or an object store.
package shelf

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"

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
	return Folder(place), nil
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
