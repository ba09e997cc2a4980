//go:build unix

package atomicfile

import (
	"io/fs"
	"os"
	"syscall"
	"testing"
)

func stat(t *testing.T, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	return info
}

func TestModeIgnoresTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	path := t.TempDir() + "/file"
	for _, mode := range []fs.FileMode{0o644, 0o600} {
		must(t, Write(path, nil, mode))
		if got := stat(t, path).Mode(); got != mode {
			t.Errorf("got %v, want %v", got, mode)
		}
	}
}

func TestLinkAndOwnerSurvive(t *testing.T) {
	target, link := t.TempDir()+"/target", t.TempDir()+"/link"
	must(t, Write(target, nil, 0o600))
	must(t, os.Symlink(target, link))
	owner := os.Geteuid()
	if owner == 0 {
		owner = 123
		must(t, os.Chown(target, owner, owner))
	}
	must(t, Write(link, []byte("new"), 0o600))
	wantOnly(t, target, "new")
	if stat(t, link).Mode()&fs.ModeSymlink == 0 {
		t.Error("the link was replaced")
	}
	if got := stat(t, target).Sys().(*syscall.Stat_t).Uid; int(got) != owner {
		t.Errorf("the owner became %d", got)
	}
}

func TestPrivateDir(t *testing.T) {
	dir := t.TempDir() + "/lib/state"
	must(t, PrivateDir(dir))
	if got := stat(t, dir).Mode().Perm(); got != 0o700 {
		t.Errorf("got %v", got)
	}
}
