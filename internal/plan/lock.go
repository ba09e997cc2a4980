package plan

import (
	"path/filepath"

	"github.com/gofrs/flock"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
)

// Lock keeps a second run off the node until unlock is called or the process ends, however it ends.
func Lock(path string) (unlock func(), err error) {
	if err := atomicfile.PrivateDir(filepath.Dir(path)); err != nil {
		return nil, explainWrite(path, err)
	}
	lock := flock.New(path)
	locked, err := lock.TryLock()
	if err != nil {
		return nil, explainWrite(path, err)
	}
	if !locked {
		return nil, finding.Errorf("AlreadyRunning", "another slipway command is changing this node right now (it holds %s)", path).
			Next("wait for it to end, then run this command again")
	}
	return func() { _ = lock.Unlock() }, nil
}
