package member

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/etcd"
	"slipway/internal/remote"
	"slipway/internal/wait"
)

// dataFiles maps each of the member's files to its place in a data folder. A folder that is missing has none.
func dataFiles(local etcd.Local) (map[string]string, error) {
	files := map[string]string{}
	for name, dir := range map[string]string{"snap": filepath.Join(local.DataDir, "member", "snap"), "wal": local.LogDir()} {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			// A .tmp file is only room that etcd has reserved.
			if entry.Type().IsRegular() && !strings.HasSuffix(entry.Name(), ".tmp") {
				files[filepath.Join(dir, entry.Name())] = filepath.Join("member", name, entry.Name())
			}
		}
	}
	return files, nil
}

// DataSize is the room that CopyData needs.
func DataSize(local etcd.Local) (int64, error) {
	files, err := dataFiles(local)
	if err != nil {
		return 0, err
	}
	var size int64
	for path := range files {
		info, err := os.Stat(path)
		if err != nil {
			return 0, err
		}
		size += info.Size()
	}
	return size, nil
}

// CopyData makes a folder in which etcd can run on a copy of the member's data. It copies bytes, so damaged data is kept too.
// The member may run, if it has no quorum: the copy is made again until it equals the original.
func CopyData(ctx context.Context, local etcd.Local, to string) error {
	err := wait.Until(ctx, time.Minute, func(context.Context) error {
		files, err := dataFiles(local)
		if err == nil {
			err = copyFiles(files, to)
		}
		if err != nil {
			return wait.Stop(err)
		}
		return compareFiles(files, to)
	})
	if err != nil {
		_ = os.RemoveAll(to) // half a copy must not pass for one
	}
	return err
}

func copyFiles(files map[string]string, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	for from, name := range files {
		if err := copyFile(from, filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	if err := atomicfile.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	return atomicfile.Copy(to, file, 0o600)
}

func compareFiles(files map[string]string, to string) error {
	for from, name := range files {
		original, err := remote.LocalFile(from, "", 0)
		if err != nil {
			return err
		}
		copied, err := remote.LocalFile(filepath.Join(to, name), "", 0)
		if err != nil {
			return err
		}
		if original.SHA256 != copied.SHA256 {
			return fmt.Errorf("%s keeps changing", from)
		}
	}
	return nil
}
