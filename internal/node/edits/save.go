package edits

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
)

const (
	// How many of the folders that SaveFiles makes are kept.
	keptBackups   = 3
	backupDirName = "20060102-150405"
)

// backupDir is this operation's folder of backups, the same one in each run until it is finished.
func backupDir(v plan.View, l layout.Layout) (string, error) {
	return v.Remember("backup", func() (string, error) {
		return l.StateDir() + "/backups/" + time.Now().UTC().Format(backupDirName), nil
	})
}

// SaveFiles copies the manifests and the kubelet's files to backupDir, where a rollback leaves them,
// and removes the oldest backups.
func SaveFiles(v plan.View, l layout.Layout) ([]plan.Change, error) {
	dir, err := backupDir(v, l)
	if err != nil {
		return nil, err
	}
	missing := map[string][]byte{}
	for _, path := range append(node.RenderedFiles(l), l.KubeletFlags()) {
		saved := dir + "/" + filepath.Base(path)
		if v.Exists(path) && !v.Exists(saved) {
			if missing[saved], err = v.ReadFile(path); err != nil {
				return nil, err
			}
		}
	}
	if len(missing) == 0 {
		return nil, nil
	}
	return []plan.Change{SaveCopies(dir, missing), plan.Action{Do: func(context.Context) error { return pruneBackups(dir) }}}, nil
}

// SaveCopies writes files in a private folder. It is an Action, so that no rollback takes them away.
func SaveCopies(dir string, copies map[string][]byte) plan.Action {
	return plan.Action{Name: "save the files that will be replaced in " + dir, Do: func(context.Context) error {
		err := atomicfile.PrivateDir(dir)
		for path, content := range copies {
			err = errors.Join(err, atomicfile.Write(path, content, 0o600))
		}
		return err
	}}
}

// pruneBackups spares the newest folder whatever its name: the clock may have been set back.
func pruneBackups(newest string) error {
	others, err := os.ReadDir(filepath.Dir(newest))
	var older []string
	for _, entry := range others {
		if _, notOurs := time.Parse(backupDirName, entry.Name()); notOurs == nil && entry.Name() != filepath.Base(newest) {
			older = append(older, filepath.Join(filepath.Dir(newest), entry.Name()))
		}
	}
	for _, dir := range older[:max(0, len(older)-(keptBackups-1))] {
		err = errors.Join(err, host.EmptyDir(dir), os.Remove(dir))
	}
	return err
}
