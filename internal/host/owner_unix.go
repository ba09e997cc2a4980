//go:build unix

package host

import (
	"io/fs"
	"syscall"
)

// OwnerOf is a file's user and group.
func OwnerOf(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}
