// Package lock keeps runs apart, on one node and across a cluster. A lock on a file ends with its process, however that ends.
package lock

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/wait"
)

// Held is the error of a lock that stayed with someone else.
type Held struct {
	Holder string
	// Timer reports that the holder is one of the node's timers, and no operator.
	Timer bool
}

func (h Held) Error() string { return "it is held by " + cmp.Or(h.Holder, "another run") }

// Forever is the patience of a caller that waits until it has the lock.
const Forever = 1000 * time.Hour

// File takes the lock at path, and makes its folder private. A holder that is not empty is what others are told meanwhile.
func File(ctx context.Context, path, holder string, patience time.Duration) (unlock func(), err error) {
	if err := atomicfile.PrivateDir(filepath.Dir(path)); err != nil {
		return nil, unwritable(path, err)
	}
	return take(ctx, path, holder, patience)
}

// InCache takes a lock in a folder of the user's cache, which must exist, and keeps its mode.
func InCache(ctx context.Context, path string, patience time.Duration) (unlock func(), err error) {
	return take(ctx, path, "", patience)
}

func unwritable(path string, cause error) error {
	return finding.Errorf("", "cannot write %s", path).Quoting(cause.Error()).Next("make it writable, with room on its disk, and run the same command again")
}

func take(ctx context.Context, path, holder string, patience time.Duration) (unlock func(), err error) {
	file := flock.New(path)
	unlock = func() { _ = file.Unlock() }
	err = wait.Until(ctx, patience, func(context.Context) error {
		locked, err := file.TryLock()
		if err == nil && !locked {
			other, _ := os.ReadFile(path) // only some holders name themselves
			return Held{Holder: string(other)}
		}
		if err == nil && holder != "" { // in place: a rename would leave the lock on the old file
			err = os.WriteFile(path, []byte(holder+", since "+time.Now().UTC().Format(time.RFC3339)), 0o600)
		}
		if err != nil {
			return wait.Stop(unwritable(path, err))
		}
		return nil
	})
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Node keeps a second command from changing the node whose state is in stateDir.
func Node(ctx context.Context, stateDir string) (unlock func(), err error) {
	path := stateDir + "/lock"
	unlock, err = File(ctx, path, "", time.Millisecond)
	if errors.As(err, new(Held)) {
		err = finding.Errorf("AlreadyRunning", "another slipway command is changing this node right now (it holds %s)", path).
			Next("wait for it to end, then run this command again")
	}
	return unlock, err
}
