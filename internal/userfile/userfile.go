// Package userfile opens the files that a user names. A wrong name gets a quick error, and never a hang or a full memory.
package userfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"

	"slipway/internal/usertext"
)

// The limits of one file.
const (
	// MaxSize is for settings, keys and certificates.
	MaxSize = usertext.MaxSize
	// MaxListSize is for files that grow with use, such as known_hosts and kubeconfigs.
	MaxListSize = 64 << 20
)

// The refusals of a file that is there.
var (
	ErrNotPlain = errors.New("it is a pipe, a socket or a device, and not a plain file")
	ErrTooLarge = errors.New("it is larger than the limit")
)

// Refused reports either of those.
func Refused(err error) bool { return errors.Is(err, ErrNotPlain) || errors.Is(err, ErrTooLarge) }

// inherited matches the names of this process's own open files, which a shell's | and <(...) give.
var inherited = regexp.MustCompile(`^/dev/stdin$|^/(dev|proc/self)/fd/\d+$`)

// Check refuses a named pipe, a socket or a device. Opening one may wait for ever, and reading one may never end.
// It passes a path that cannot be looked at, since opening that gives the better error.
func Check(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().IsRegular() || info.IsDir() || inherited.MatchString(path) {
		return nil
	}
	if null, err := os.Stat(os.DevNull); err == nil && os.SameFile(info, null) {
		return nil
	}
	return &fs.PathError{Op: "open", Path: path, Err: ErrNotPlain}
}

// Open is for a file that is read in pieces.
func Open(path string) (*os.File, error) {
	if err := Check(path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// Read reads a file of at most MaxSize.
func Read(path string) ([]byte, error) { return ReadUpTo(path, MaxSize) }

// ReadList reads a file of at most MaxListSize.
func ReadList(path string) ([]byte, error) { return ReadUpTo(path, MaxListSize) }

// ReadUpTo reads a file of at most limit bytes.
func ReadUpTo(path string, limit int64) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadFrom(file, path, limit)
}

// ReadFrom reads a stream of at most limit bytes. name is for the error.
func ReadFrom(source io.Reader, name string, limit int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(source, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(content)) > limit {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("%w of %d MiB", ErrTooLarge, limit>>20)}
	}
	return content, nil
}
