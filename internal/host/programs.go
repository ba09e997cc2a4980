package host

import (
	"fmt"
	"os/exec"
)

// SparePrograms is where programs go on a host whose /usr is read-only.
const SparePrograms = "/opt/bin"

// LookPath also finds a program in SparePrograms, which sudo drops from the PATH.
func LookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if spare := SparePrograms + "/" + name; err != nil && Exists(spare) {
		return spare, nil
	}
	return path, err
}

// NamespacePath is where other programs find one of a Linux process's namespaces.
func NamespacePath(pid int, kind string) string { return fmt.Sprintf("/proc/%d/ns/%s", pid, kind) }
