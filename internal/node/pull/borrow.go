package pull

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/cri"
	"slipway/internal/netprobe"
)

const loansVersion = 1

// Runtime is the part of cri.Runtime that a test of images needs.
type Runtime interface {
	Image(ctx context.Context, name string) (*cri.Image, error)
	ImageIDs(ctx context.Context) ([]string, error)
	Pull(ctx context.Context, name string) error
	RemoveImage(ctx context.Context, id string) error
	Containers(ctx context.Context, pod string) ([]cri.Container, error)
}

// Loans are the images that a host gets only for a test. They are noted in File first, so that a later run can remove them too.
type Loans struct {
	Runtime Runtime
	File    string
}

type loanNote struct {
	Version int      `json:"version"`
	Names   []string `json:"names"`
	// Owned are the IDs of the images that were there before. A borrowed name may turn out to be one of them.
	Owned []string `json:"owned"`
}

// read gives nil if there is no note.
func (l Loans) read() (*loanNote, error) {
	content, err := os.ReadFile(l.File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var note loanNote
	if json.Unmarshal(content, &note) != nil || note.Version != loansVersion {
		return nil, fmt.Errorf("%s is damaged, or from a newer slipway; delete it", l.File)
	}
	return &note, nil
}

// Borrow notes those of the images that the host lacks. It pulls none.
func (l Loans) Borrow(ctx context.Context, names ...string) error {
	var lacking []string
	for _, name := range names {
		image, err := l.Runtime.Image(ctx, name)
		if err != nil {
			return err
		}
		if image == nil {
			lacking = append(lacking, name)
		}
	}
	note, err := l.read()
	if err != nil || lacking == nil {
		return err
	}
	if note == nil {
		note = &loanNote{Version: loansVersion}
		if note.Owned, err = l.Runtime.ImageIDs(ctx); err != nil {
			return err
		}
	}
	note.Names = append(note.Names, lacking...)
	content, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return atomicfile.Write(l.File, content, 0o600)
}

// Return removes the borrowed images. One stays if it has been pinned since, or if the cluster has begun to use it.
func (l Loans) Return(ctx context.Context) error {
	note, err := l.read()
	if err != nil || note == nil {
		return err
	}
	containers, err := l.Runtime.Containers(ctx, "")
	if err != nil {
		return err
	}
	for _, name := range note.Names {
		image, err := l.Runtime.Image(ctx, name)
		if err != nil {
			return err
		}
		if image == nil || image.Pinned || slices.Contains(note.Owned, image.ID) || isInUse(image, containers) {
			continue
		}
		if err := l.Runtime.RemoveImage(ctx, image.ID); err != nil {
			return fmt.Errorf("remove %s: %w", name, err)
		}
	}
	return os.Remove(l.File)
}

func isInUse(image *cri.Image, containers []cri.Container) bool {
	names := slices.Concat(image.Tags, image.Digests, []string{image.ID})
	return slices.ContainsFunc(containers, func(c cri.Container) bool {
		return slices.Contains(names, c.Image) && !strings.HasPrefix(c.Namespace, netprobe.NamespacePrefix)
	})
}
