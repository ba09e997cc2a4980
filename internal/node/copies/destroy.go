package copies

import (
	"path/filepath"
	"slices"

	"slipway/internal/atomicfile"
	"slipway/internal/node"
	"slipway/internal/shelf"
)

// Divide tells a host's own safety copies, which go with its cluster, from the folders of backups that stay.
// Those have what a schedule has stored, and whatever lies on a mount that other hosts may share.
func Divide(folders []Folder) (safety []string, staying []Folder) {
	safetyFolder, _ := filepath.EvalSymlinks(node.SafetyFolder) // a host without one has no copies
	for _, folder := range folders {
		goes := func(path string) bool {
			name := filepath.Base(path)
			if target, unfinished := atomicfile.TargetOf(name); unfinished {
				name = target
			}
			return folder.Path == safetyFolder && !folder.Mounted && !shelf.Owns(name)
		}
		for _, path := range slices.Concat(folder.Backups, folder.Unfinished) {
			if goes(path) {
				safety = append(safety, path)
			}
		}
		folder.Backups = slices.DeleteFunc(slices.Clone(folder.Backups), goes)
		folder.Unfinished = slices.DeleteFunc(slices.Clone(folder.Unfinished), goes)
		if len(folder.Backups)+len(folder.Unfinished) > 0 {
			staying = append(staying, folder)
		}
	}
	return safety, staying
}
