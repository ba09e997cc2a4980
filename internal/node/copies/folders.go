package copies

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/shelf"
)

const foldersVersion = 1

// foldersRecord lists where this host's timer has written. It outlasts a change of the Settings, and a reset.
type foldersRecord struct {
	Version int      `json:"version"`
	Folders []string `json:"folders"`
}

func foldersPath(l layout.Layout) string { return l.StateDir() + "/backup-folders.json" }

func readFolders(l layout.Layout) (record foldersRecord, err error) {
	content, err := os.ReadFile(foldersPath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return foldersRecord{Version: foldersVersion}, nil
	}
	if err == nil && (json.Unmarshal(content, &record) != nil || record.Version != foldersVersion) {
		err = finding.Errorf("BackupFile", "the list of folders with backups in %s is damaged, or from a newer slipway", foldersPath(l)).
			Next("use the slipway that wrote it; or delete it, and look for backups in this host's earlier folders yourself")
	}
	return record, err
}

// RememberFolder notes that a folder is about to hold backups.
func RememberFolder(l layout.Layout, dir string) error {
	record, err := readFolders(l)
	if err != nil || slices.Contains(record.Folders, dir) {
		return err
	}
	record.Folders = append(record.Folders, dir)
	content, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return atomicfile.Write(foldersPath(l), content, 0o600)
}

// Folder is one that may hold backups.
type Folder struct {
	Path string
	// Mounted is set if it is not on the host's own system disk. Other hosts may use it, so nothing there is moved or deleted.
	Mounted bool
	// Backups are the paths of slipway's backups in it, and of the records that vouch for them.
	Backups []string
	// Unfinished are the parts that killed backups have left.
	Unfinished []string
}

// Folders looks wherever this host has written backups. scheduled is the Settings' folder, or "".
func Folders(l layout.Layout, scheduled string) ([]Folder, error) {
	record, err := readFolders(l)
	if err != nil {
		return nil, err
	}
	return look(append(record.Folders, scheduled, node.SafetyFolder))
}

func look(dirs []string) (folders []Folder, err error) {
	for _, dir := range dirs {
		if dir == "" || !isFolder(dir) {
			continue
		}
		if dir, err = filepath.EvalSymlinks(dir); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(folders, func(seen Folder) bool { return seen.Path == dir }) {
			continue
		}
		folder, err := lookAt(dir)
		if err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

func lookAt(dir string) (Folder, error) {
	own, err := host.OnSystemDisk(dir)
	if err != nil {
		return Folder{}, err
	}
	folder := Folder{Path: dir, Mounted: !own}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target, unfinished := atomicfile.TargetOf(entry.Name())
		switch {
		case isBackup(entry.Name()):
			folder.Backups = append(folder.Backups, path)
		case unfinished && isBackup(target):
			folder.Unfinished = append(folder.Unfinished, path)
		}
	}
	return folder, err
}

func isBackup(name string) bool {
	return shelf.Owns(name) || safetyName.MatchString(name) || name == filepath.Base(node.RecoveryFile)
}
