package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"slipway/internal/atomicfile"
)

// subfolders treats a missing folder as an empty one.
func subfolders(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

func readJSON[T any](path string, into *T) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func writeJSON[T any](path string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, content, 0o600)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// place makes a path's folders, and then the path.
func place(path string, create func(path string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return create(path)
}

// writeFile is for a disk that is still being made, where waiting for each file to be durable would be waste.
func writeFile(path, content string, mode fs.FileMode) error {
	return place(path, func(at string) error { return os.WriteFile(at, []byte(content), mode) })
}

// linkOrCopy may share the file because it goes into a lower layer, which a host never writes to.
func linkOrCopy(source, target string) error {
	if unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, target, unix.AT_SYMLINK_FOLLOW) == nil {
		return nil
	}
	return copyFile(source, target)
}

func copyFile(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	return atomicfile.Copy(target, from, info.Mode().Perm())
}
