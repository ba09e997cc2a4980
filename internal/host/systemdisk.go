package host

import (
	"strings"

	"github.com/moby/sys/mountinfo"
)

// OnSystemDisk reports a folder that is on the file system of / or /var. Any other mount may be shared with other hosts.
// dir must have no links in it.
func OnSystemDisk(dir string) (bool, error) {
	mounts, err := mountinfo.GetMounts(nil)
	return err == nil && onSystemDisk(mounts, dir), err
}

func onSystemDisk(mounts []*mountinfo.Info, dir string) bool {
	for _, mount := range mounts {
		if mount.Mountpoint != "/" && mount.Mountpoint != "/var" && strings.HasPrefix(dir+"/", mount.Mountpoint+"/") {
			return false
		}
	}
	return true
}
