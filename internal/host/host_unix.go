//go:build unix

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"slipway/internal/finding"
	"slipway/internal/layout"
)

// Layout is where this machine keeps a node's files.
func Layout() layout.Layout { return layout.Layout{} }

// Privileged reports nothing when the process may change the node, else why it may not.
func Privileged() finding.List {
	if uid := os.Geteuid(); uid != 0 {
		return finding.List{finding.Errorf(PrivilegeCheck, "this command needs root, and runs as user %d", uid).
			Next("run it again with sudo")}
	}
	return nil
}

// Chroot makes dir the root folder of this process.
func Chroot(dir string) error {
	if err := syscall.Chroot(dir); err != nil {
		if errors.Is(err, syscall.EPERM) {
			return fmt.Errorf("use %s as the root folder: only root may: %w", dir, err)
		}
		return fmt.Errorf("use %s as the root folder: %w", dir, err)
	}
	return os.Chdir("/")
}

// ReadOnly reports a folder on a file system that is mounted so. A missing folder counts as the one in which it would be made.
func ReadOnly(dir string) bool { return errors.Is(MayWrite(dir), unix.EROFS) }

// MayWrite asks the kernel whether this process could write in a folder, or make it. It writes nothing.
func MayWrite(dir string) error {
	err := unix.Access(dir, unix.W_OK)
	if errors.Is(err, unix.ENOENT) && filepath.Dir(dir) != dir {
		return MayWrite(filepath.Dir(dir))
	}
	return err
}
