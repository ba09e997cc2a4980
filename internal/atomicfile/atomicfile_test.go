package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantOnly checks that a folder holds one file, with this content.
func wantOnly(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	if string(got) != want || len(entries) != 1 {
		t.Errorf("got %q among %v, want only %q", got, entries, want)
	}
}

func TestWriteMakesFoldersAndReplaces(t *testing.T) {
	path := t.TempDir() + "/a/b/file"
	must(t, Write(path, []byte("a longer first text"), 0o644))
	must(t, Write(path, []byte("second"), 0o600))
	wantOnly(t, path, "second")
}

func TestFailedWriteKeepsTheOldContent(t *testing.T) {
	path := t.TempDir() + "/etcd.yaml"
	must(t, Write(path, []byte("old"), 0o600))
	full := errors.New("disk full")
	err := Stream(path, 0o600, func(w io.Writer) error {
		_, err := io.WriteString(w, "half")
		must(t, err)
		entries, err := os.ReadDir(filepath.Dir(path))
		if len(entries) != 2 || !strings.HasPrefix(entries[0].Name(), ".") {
			t.Errorf("the kubelet would load the unfinished file: %v, %v", entries, err)
		}
		return full
	})
	if !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	wantOnly(t, path, "old")
}

func TestSweepLeavesOtherFilesAlone(t *testing.T) {
	dir := t.TempDir()
	const other = "/.ca.key.ABCDEFGHIJ.tmp"
	must(t, Write(dir+"/.ca.ABCDEFGHIJ.tmp", []byte("killed"), 0o600))
	must(t, Write(dir+other, []byte("at work"), 0o600))
	Sweep(dir + "/ca")
	wantOnly(t, dir+other, "at work")
}
