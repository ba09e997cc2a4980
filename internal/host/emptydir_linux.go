package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"slipway/internal/finding"
)

func removeContents(dir string) error { return removeContentsAt(unix.AT_FDCWD, dir, dir) }

// removeContentsAt works through open folders, so that a pod cannot redirect it by swapping in a link.
func removeContentsAt(parent int, name, path string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	folder := os.NewFile(uintptr(fd), path)
	defer func() { _ = folder.Close() }()
	entries, err := folder.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := removeAt(fd, entry, filepath.Join(path, entry)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// removeAt enters a folder only after the kernel has called it "not empty". For a mount point it says
// "busy" instead, even for a bind mount of the same disk, which no device number would give away.
func removeAt(parent int, name, path string) error {
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		if err := removeContentsAt(parent, name, path); err != nil {
			return err
		}
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.EBUSY) {
		return finding.Errorf(stillMounted, "%s is a mount point, so it and what it holds were not deleted", path).
			Next("unmount it, then run the same command again")
	}
	if err != nil {
		return &fs.PathError{Op: "delete", Path: path, Err: err}
	}
	return nil
}
