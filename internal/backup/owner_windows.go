package backup

import "io/fs"

func ownerOf(fs.FileInfo) (uid, gid int) { return 0, 0 }
