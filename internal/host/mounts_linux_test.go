package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// inOwnMounts runs the test again in a private mount namespace, and reports whether this is that run.
func inOwnMounts(t *testing.T) bool {
	t.Helper()
	const marker = "SLIPWAY_TEST_OWN_MOUNTS"
	if os.Getenv(marker) != "" {
		must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1", "TMPDIR="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// mountVolume binds a new folder of the same disk at point, and returns the real path of the file in it.
func mountVolume(t *testing.T, point string) string {
	t.Helper()
	volume := t.TempDir()
	must(t, os.MkdirAll(point, 0o755))
	must(t, unix.Mount(volume, point, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	return put(t, filepath.Join(volume, "data"), "precious")
}

func TestUnmountBelowThenEmptyKeepsVolumes(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	for _, flags := range [][]string{nil, {"MNT_DETACH"}, {"MNT_FORCE", "UMOUNT_NOFOLLOW"}, {"MNT_EXPIRE"}} {
		base := t.TempDir()
		dir, link := base+"/kubelet", base+"/link"
		mountVolume(t, dir)
		must(t, os.Symlink(dir, link))
		var kept []string
		for _, point := range []string{"/a", "/a/nested", "/stacked", "/stacked", "/odd \t\n\\040name", "/over/covered", "/over", "-sibling"} {
			kept = append(kept, mountVolume(t, dir+point))
		}
		// The covered mount's path now leads to the sibling, which is none of our business.
		must(t, os.Symlink(dir+"-sibling", dir+"/over/covered"))

		must(t, UnmountBelow(link, flags...))
		if !Exists(dir+"/data") || !Exists(dir+"-sibling/data") {
			t.Errorf("%v: unmounted the folder itself or its sibling", flags)
		}
		must(t, EmptyDir(link))
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("%v: left %v", flags, left)
		}
		for _, file := range kept {
			if !Exists(file) {
				t.Errorf("%v: erased a volume", flags)
			}
		}
	}
}

func TestBusyMountFailsLoudly(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	dir := t.TempDir()
	mountVolume(t, dir+"/busy")
	user, err := os.Open(dir + "/busy/data")
	must(t, err)
	defer func() { _ = user.Close() }()
	wantError(t, UnmountBelow(dir), dir+"/busy: device or resource busy")
	must(t, UnmountBelow(dir, "MNT_DETACH"))
}

func TestEmptyDirStopsAtMounts(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	dir := t.TempDir()
	data := mountVolume(t, dir+"/pods/uid/volume")
	wantError(t, EmptyDir(dir), dir+"/pods/uid/volume is a mount point")

	other := t.TempDir()
	file := put(t, other+"/subpath", "")
	must(t, unix.Mount(data, file, "", unix.MS_BIND, ""))
	wantError(t, EmptyDir(other), file+" is a mount point")
	must(t, UnmountBelow(other))
	if !Exists(data) {
		t.Error("erased a volume")
	}
}

func TestEmptyDirFollowsNoLink(t *testing.T) {
	dir, outside := t.TempDir(), put(t, t.TempDir()+"/data", "precious")
	must(t, os.Symlink(filepath.Dir(outside), dir+"/link"))
	must(t, EmptyDir(dir))
	if !Exists(outside) || Exists(dir+"/link") {
		t.Error("want the link gone and its target kept")
	}
}

func TestUnmountFlagsAreChecked(t *testing.T) {
	for flags, want := range map[string]string{"MNT_LAZY": `unknown unmount flag "MNT_LAZY"`, "MNT_EXPIRE MNT_FORCE": "cannot be used with"} {
		wantError(t, UnmountBelow(t.TempDir(), strings.Fields(flags)...), want)
	}
}
