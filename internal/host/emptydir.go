package host

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// EmptyDir deletes what a folder holds and keeps the folder, which may be a link or a mount point itself.
// Below it, no link is followed and a mount point stops the work with an error. A missing folder is success.
func EmptyDir(dir string) error {
	target, err := resolveFolder(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return removeContents(target)
}

// resolveFolder follows links, and refuses the paths that only a mistake would name.
func resolveFolder(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		return "", fmt.Errorf("will not clear %q: it is not an absolute path", dir)
	}
	target, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	if filepath.Dir(target) == target {
		return "", fmt.Errorf("will not clear %q: it is the root folder", dir)
	}
	return target, nil
}
