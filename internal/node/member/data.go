package member

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/etcd"
	"slipway/internal/plan"
)

// logFiles lists the segments of a member's write-ahead log.
func logFiles(local etcd.Local) (paths []string) {
	entries, _ := os.ReadDir(local.LogDir()) // no folder, no log
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".wal") {
			paths = append(paths, filepath.Join(local.LogDir(), entry.Name()))
		}
	}
	return paths
}

// moveDataAside keeps the data of a member that etcd has removed, and would never let back in.
// It stays in the data folder, which may be a file system of its own.
func moveDataAside(local etcd.Local) plan.Action {
	suffix := ".removed-" + time.Now().UTC().Format("20060102T150405.000Z")
	folder := filepath.Join(local.DataDir, "member")
	return plan.Action{
		Name:         "move the data of a removed etcd member to " + folder + suffix,
		Irreversible: true,
		Do: func(context.Context) error {
			if err := renameIfThere(folder, folder+suffix); err != nil {
				return err
			}
			// What is left is a log in a folder of its own. It goes last, since it is the sign that there is data.
			for _, segment := range logFiles(local) {
				if err := atomicfile.Rename(segment, segment+suffix); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// DeleteData deletes a stopped member's database and log. Whatever else lies in its folders stays.
func DeleteData(local etcd.Local) error {
	// The folder is renamed first, so that a run which is cut off leaves nothing that looks like a member's data.
	folder := filepath.Join(local.DataDir, "member")
	doomed := folder + ".deleting"
	if err := os.RemoveAll(doomed); err != nil {
		return err
	}
	if err := renameIfThere(folder, doomed); err != nil {
		return err
	}
	for _, segment := range logFiles(local) {
		if err := atomicfile.Remove(segment); err != nil {
			return err
		}
	}
	return os.RemoveAll(doomed)
}

func renameIfThere(from, to string) error {
	err := atomicfile.Rename(from, to)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
