package shelf

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
)

// ErrCannotDelete is the error of a store that takes backups, and would not let them be thinned.
var ErrCannotDelete = errors.New("cannot delete")

// Probe does with a small file all that is done with a backup: it writes it, reads it back, lists it and deletes it.
func Probe(ctx context.Context, s Shelf) error {
	name := "slipway-probe-" + rand.Text()[:10]
	_, err := Add(ctx, s, name, func(w io.Writer) error {
		_, err := io.WriteString(w, "slipway wrote this to try the store. It may be deleted.\n")
		return err
	})
	if err != nil {
		return err
	}
	_, unlisted := s.Sizes(ctx)
	undeleted := s.Delete(ctx, name)
	if unlisted == nil && undeleted != nil {
		return fmt.Errorf("%w %s: %w", ErrCannotDelete, s.Place(name), undeleted)
	}
	return unlisted
}
