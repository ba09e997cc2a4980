package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A name lasts through a power cut only once its folder is flushed. These do that before they return.

// MkdirAll is os.MkdirAll.
func MkdirAll(dir string, mode fs.FileMode) error {
	var parents []string
	var topmost string
	for dir := filepath.Clean(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		parents = append(parents, filepath.Dir(dir))
		topmost = dir
	}
	err := os.MkdirAll(dir, mode)
	if err == nil && topmost != "" {
		Relabel(topmost)
	}
	for _, parent := range parents {
		if err == nil {
			err = flushDir(parent)
		}
	}
	return err
}

// Remove is os.Remove.
func Remove(path string) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	return flushDir(filepath.Dir(path))
}

// Rename is os.Rename.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	err := flushDir(filepath.Dir(to))
	if err == nil && filepath.Dir(from) != filepath.Dir(to) {
		err = flushDir(filepath.Dir(from))
	}
	return err
}

// Flush puts on disk a file that another program wrote. A link is flushed with the file that it leads to.
func Flush(path string) error {
	file, err := os.OpenFile(path, flushAccess, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), flushDir(filepath.Dir(behindLink(path))), flushDir(filepath.Dir(path)))
}
