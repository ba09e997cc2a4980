// Package atomicfile replaces files so that a crash leaves the old content or the new, never a mix.
// A file that is replaced keeps its owner and its SELinux label. A new file or folder gets the label that the policy gives its path.
package atomicfile

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Write replaces the file at path, making its folders as needed.
func Write(path string, content []byte, mode fs.FileMode) error {
	return Copy(path, bytes.NewReader(content), mode)
}

// Copy is Write for content that comes from a reader.
func Copy(path string, content io.Reader, mode fs.FileMode) error {
	return Stream(path, mode, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

// Stream is Write for content that does not fit in memory. When fill fails, path is untouched.
func Stream(path string, mode fs.FileMode, fill func(io.Writer) error) (err error) {
	path = behindLink(path) // an operator's link stays a link
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// The leading dot hides it from the kubelet, which loads every other file in its manifests folder.
	temp, err := create(filepath.Join(dir, "."+filepath.Base(path)+"."+rand.Text()[:10]+".tmp"), mode)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = temp.Close()
			_ = os.Remove(temp.Name())
		}
	}()
	if err := takeOver(temp, path, mode); err != nil {
		return err
	}
	if err := keepLabel(temp, path); err != nil {
		return err
	}
	if err := fill(temp); err != nil {
		return err
	}
	if err := errors.Join(temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		defer Relabel(path)
	}
	return replace(temp.Name(), path)
}

// PrivateDir makes a folder, or takes an existing one, and shuts other users out of it.
// On Windows that also covers the files that another program writes there later.
func PrivateDir(dir string) error {
	if err := MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755); err != nil {
		return err
	}
	return privateDir(dir)
}

// tempName matches the names that Stream gives.
var tempName = regexp.MustCompile(`^\.(.+)\.[A-Z2-7]{10}\.tmp$`)

// TargetOf gives the name that one of Stream's unfinished files was to get.
func TargetOf(name string) (target string, unfinished bool) {
	parts := tempName.FindStringSubmatch(name)
	if parts == nil {
		return "", false
	}
	return parts[1], true
}

// Unfinished lists the files that Stream has begun in the folder where it would write path.
// Their writers were killed, or are still at work.
func Unfinished(path string) (files []string) {
	dir := filepath.Dir(behindLink(path))
	entries, _ := os.ReadDir(dir) // a folder that cannot be read shows none
	for _, entry := range entries {
		if tempName.MatchString(entry.Name()) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files
}

// Sweep removes the unfinished files of path itself. It is for a caller that knows itself to be the only writer.
func Sweep(path string) {
	prefix := "." + filepath.Base(behindLink(path)) + "."
	for _, file := range Unfinished(path) {
		if rest, own := strings.CutPrefix(filepath.Base(file), prefix); own && strings.Count(rest, ".") == 1 {
			_ = os.Remove(file) // it only takes space
		}
	}
}

func behindLink(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
