package atomicfile

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

const labelAttribute = "security.selinux"

// selinuxSwitch exists on a host that runs SELinux, enforcing or not. Tests name another file.
var selinuxSwitch = "/sys/fs/selinux/enforce"

// Relabel gives a file, or a folder and all in it, the SELinux label that the host's policy has for its path.
// By itself a new file only takes after its folder: a program in a new /opt/bin would be no program to systemd.
func Relabel(path string) {
	if _, err := os.Stat(selinuxSwitch); err != nil || os.Geteuid() != 0 {
		return
	}
	// It fails on a file system without labels, such as NFS, where there is nothing to mend.
	_ = exec.Command("restorecon", "-R", "--", path).Run()
}

// keepLabel gives the new file the SELinux label of the one that it replaces.
func keepLabel(temp *os.File, replaces string) error {
	label := labelOf(replaces)
	if label == nil || os.Geteuid() != 0 || bytes.Equal(label, labelOf(temp.Name())) {
		return nil
	}
	if err := unix.Fsetxattr(int(temp.Fd()), labelAttribute, label, 0); err != nil {
		return fmt.Errorf("keep the SELinux label of %s: %w", replaces, err)
	}
	return nil
}

// labelOf is nil for a file that has none.
func labelOf(path string) []byte {
	label := make([]byte, 4096)
	size, err := unix.Getxattr(path, labelAttribute, label)
	if err != nil {
		return nil
	}
	return label[:size]
}
