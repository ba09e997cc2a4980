package bundle

import (
	"os"
	"path/filepath"
	"runtime"

	"slipway/internal/finding"
)

// SlipwayFor finds slipway for Linux hosts of an architecture: this program, or the one that a release's archive puts beside it.
// The path is "" if there is none.
func SlipwayFor(arch string) (string, error) {
	self, err := os.Executable()
	if err != nil || runtime.GOOS == "linux" && runtime.GOARCH == arch {
		return self, err
	}
	return slipwayBeside(self, arch)
}

// SlipwayName is that of a release's program for Linux.
func SlipwayName(arch string) string { return Slipway + "-linux-" + arch }

func slipwayBeside(self, arch string) (string, error) {
	// On macOS, the path is that of the link through which the program was started.
	self, err := filepath.EvalSymlinks(self)
	if err != nil {
		return "", err
	}
	dir := filepath.Dir(self)
	path := filepath.Join(dir, SlipwayName(arch))
	if _, err := os.Lstat(path); os.IsNotExist(err) {
		return "", nil
	}
	folder, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	// The program is run as root on the hosts, and in a folder such as /tmp anyone could have put it there.
	if runtime.GOOS != "windows" && folder.Mode().Perm()&0o002 != 0 {
		return "", finding.Errorf("HostPlatform", "%s is in a folder that every user can write", path).
			Next("unpack slipway's archive in a folder of your own, and run it from there")
	}
	if linuxArch(path) != arch {
		return "", finding.Errorf("HostPlatform", "%s is not a program for linux/%s", path, arch).
			Next("unpack slipway's archive again")
	}
	return path, nil
}
