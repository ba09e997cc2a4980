package host

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// SparePrograms is where programs go on a host whose /usr is read-only.
const SparePrograms = "/opt/bin"

// ProgramDirs are the folders in which a Linux host has programs: those of systemd's own PATH, and SparePrograms.
func ProgramDirs() []string {
	return []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", SparePrograms}
}

// CompletePath adds the ProgramDirs that the PATH lacks to its end. RHEL's sudo drops /usr/local/bin, and cron drops more.
// main calls it once, so that it holds for every program that slipway looks for or runs, and for those that they run in turn.
func CompletePath() {
	if runtime.GOOS != "linux" {
		return
	}
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, dir := range ProgramDirs() {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	_ = os.Setenv("PATH", strings.Join(dirs, ":")) // it fails only for a malformed name
}

// NamespacePath is where other programs find one of a Linux process's namespaces.
func NamespacePath(pid int, kind string) string { return fmt.Sprintf("/proc/%d/ns/%s", pid, kind) }
