//go:build unix

package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// restrict gives the new file its mode, and the owner of the file that it replaces.
func restrict(temp *os.File, replaces string, mode fs.FileMode) error {
	if old, err := os.Stat(replaces); err == nil && os.Geteuid() == 0 {
		if owner, ok := old.Sys().(*syscall.Stat_t); ok {
			if err := temp.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
				return err
			}
		}
	}
	return temp.Chmod(mode)
}

// syncDir makes a rename survive a power cut.
func syncDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
