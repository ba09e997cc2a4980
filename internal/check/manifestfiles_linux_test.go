package check

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"slipway/internal/usertext"
)

func sparseFile(path string, size int64) error {
	return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size))
}

func TestManifestsBehindLinksAreRead(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(os.Mkdir("common", 0o700), os.Mkdir("prod", 0o700), os.WriteFile("common/a.yaml", []byte("kind: A"), 0o600),
		os.Symlink("../common", "prod/everywhere"), os.Symlink("../common/a.yaml", "prod/file.yaml"), os.Symlink("gone", "prod/README.md"))
	if err != nil {
		t.Fatal(err)
	}
	manifests, unread, err := ReadManifests([]string{"prod"})
	if err != nil || unread != nil || len(manifests) != 2 || manifests[0].Place != "prod/everywhere/a.yaml:1" {
		t.Errorf("got %v, %v and %v", manifests, unread, err)
	}
}

func TestManifestsPastALimitAreRefused(t *testing.T) {
	const bomb = "a: &a [x, x, x, x, x, x, x, x, x, x, x, x]\n"
	for name, c := range map[string]struct {
		create        func() error
		path, refusal string
	}{
		"50 GB":              {func() error { return sparseFile("m.yaml", 50<<30) }, "m.yaml", "m.yaml is larger than 32 MiB"},
		"a FIFO":             {func() error { return syscall.Mkfifo("m.yaml", 0o600) }, "m.yaml", "m.yaml is not a plain file"},
		"a FIFO in a folder": {func() error { return syscall.Mkfifo("m.yaml", 0o600) }, ".", "m.yaml is not a plain file"},
		"a device":           {func() error { return os.Symlink("/dev/zero", "m.yaml") }, ".", "m.yaml is not a plain file"},
		"a link to itself":   {func() error { return os.Symlink("loop", "loop") }, ".", "loop leads to no file or folder"},
		"a link to nothing":  {func() error { return os.Symlink("gone", "common") }, ".", "common leads to no file or folder"},
		"a link upwards":     {func() error { return errors.Join(os.Mkdir("a", 0o700), os.Symlink("..", "a/up")) }, ".", "a/up leads back"},
		"large in all": {func() (err error) {
			for i := range 5 {
				err = errors.Join(err, sparseFile(strconv.Itoa(i)+".yaml", usertext.MaxManifestSize))
			}
			return err
		}, ".", "more than 128 MiB"},
		"links that fan out": {func() (err error) {
			for level := range 6 {
				folder := strconv.Itoa(level)
				err = errors.Join(err, os.Mkdir(folder, 0o700))
				for i := range 20 {
					err = errors.Join(err, os.Symlink("../"+strconv.Itoa(level+1), filepath.Join(folder, strconv.Itoa(i))))
				}
			}
			return errors.Join(err, os.Mkdir("6", 0o700))
		}, "0", "more than 50000 files and folders"},
		"aliases that fan out": {func() error {
			text, previous := bomb, "a"
			for _, anchor := range strings.Fields("b c d e f g h") {
				text += anchor + ": &" + anchor + " [" + strings.Repeat("*"+previous+", ", 12) + "]\n"
				previous = anchor
			}
			return os.WriteFile("m.yaml", []byte(text), 0o600)
		}, ".", "more than 2000000 values"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if err := c.create(); err != nil {
				t.Fatal(err)
			}
			manifests, unread, err := ReadManifests([]string{c.path})
			if said := errors.Join(err, unread).Error(); manifests != nil || !strings.Contains(said, c.refusal) {
				t.Errorf("got %q, want %q", said, c.refusal)
			}
		})
	}
}
