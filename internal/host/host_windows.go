package host

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"slipway/internal/layout"
)

// Layout is where this machine keeps a node's files: on the drive that Windows is installed on.
func Layout() layout.Layout {
	// Without an answer the folder is "", which has no drive.
	folder, _ := windows.GetSystemWindowsDirectory()
	return layout.Layout{Drive: cmp.Or(filepath.VolumeName(folder), "C:")}
}

// SystemdResolved is false on Windows.
func SystemdResolved(context.Context) bool { return false }

// Chroot fails: Windows has nothing like it.
func Chroot(string) error { return errors.ErrUnsupported }

// UnmountBelow has nothing to do. Windows attaches volumes as links, which EmptyDir removes and never follows.
func UnmountBelow(string, ...string) error { return nil }

func removeContents(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		// Links, junctions and mounted volumes all have a type of their own, and are not entered.
		if entry.Type() == fs.ModeDir {
			if err := removeContents(path); err != nil {
				return err
			}
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// ReadOnly is about Linux hosts that keep their system on a read-only mount.
func ReadOnly(string) bool { return false }

// MayWrite is for the proofs of systemd's units, which Windows does not have.
func MayWrite(string) error { return errors.ErrUnsupported }

// ServiceNamed is for systemd's units, which Windows does not have.
func ServiceNamed(string) (Service, error) { return nil, errors.ErrUnsupported }
