package host

import (
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestAFolderOnAnotherMountIsNotTheSystemDisks(t *testing.T) {
	mounts := []*mountinfo.Info{{Mountpoint: "/"}, {Mountpoint: "/var"}, {Mountpoint: "/mnt/nas"}, {Mountpoint: "/var/backups/shared"}}
	for dir, want := range map[string]bool{
		"/var/backups/slipway": true,
		"/mnt/nasty":           true,
		"/mnt/nas":             false,
		"/mnt/nas/cluster":     false,
		"/var/backups/shared":  false,
	} {
		if got := onSystemDisk(mounts, dir); got != want {
			t.Errorf("%s: got %t", dir, got)
		}
	}
}
