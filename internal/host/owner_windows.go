package host

import "io/fs"

// OwnerOf is a file's user and group, which are zero on Windows.
func OwnerOf(fs.FileInfo) (uid, gid int) { return 0, 0 }
