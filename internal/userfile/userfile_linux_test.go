package userfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
)

func sparse(t *testing.T, size int64) string {
	path := t.TempDir() + "/file"
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWhatWouldHangOrFillTheMemoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(syscall.Mkfifo(dir+"/pipe", 0o600), os.Symlink("pipe", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		dir + "/pipe":        "not a plain file",
		dir + "/link":        "not a plain file",
		"/dev/zero":          "not a plain file",
		dir:                  "is a directory",
		sparse(t, MaxSize+1): "limit of 4 MiB",
		sparse(t, 50<<30):    "limit of 4 MiB",
	} {
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	if _, err := Read(dir + "/missing"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func TestAShellsPipeIsRead(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	fmt.Fprint(writer, "text")
	writer.Close()
	for path, size := range map[string]int{fmt.Sprintf("/dev/fd/%d", reader.Fd()): 4, os.DevNull: 0, sparse(t, MaxSize): MaxSize} {
		if content, err := Read(path); err != nil || len(content) != size {
			t.Errorf("%s: got %d bytes and %v", path, len(content), err)
		}
	}
}
