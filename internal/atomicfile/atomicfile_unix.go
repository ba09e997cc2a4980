//go:build unix

package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

func create(path string, _ fs.FileMode) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func privateDir(dir string) error {
	if err := MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// takeOver gives the new file its mode, and the owner of the file that it replaces.
func takeOver(temp *os.File, replaces string, mode fs.FileMode) error {
	if old, err := os.Stat(replaces); err == nil && os.Geteuid() == 0 {
		if owner, ok := old.Sys().(*syscall.Stat_t); ok {
			if err := temp.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
				return err
			}
		}
	}
	return temp.Chmod(mode)
}

func replace(temp, path string) error { return Rename(temp, path) }

const flushAccess = os.O_RDONLY

func flushDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
