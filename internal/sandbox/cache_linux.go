package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"slipway/internal/lock"
)

// importerNumber is beyond those of the sandbox's own hosts.
const importerNumber = 254

func partsDir(cacheDir string) string { return filepath.Join(cacheDir, "host-parts") }

// cached returns a folder of the cache, named for all that decides its content, and builds it if need be.
// The folder gets that name only when it is whole and on disk.
func cached(ctx context.Context, cacheDir, kind, recipe string, build func(dir string) error) (string, error) {
	sum := sha256.Sum256([]byte(recipe))
	dir := filepath.Join(partsDir(cacheDir), fmt.Sprintf("%s-v%d-%x", kind, stateVersion, sum[:6]))
	if exists(dir) {
		return dir, nil
	}
	// Only root may enter: these folders hold set-uid programs.
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	unlock, err := lock.InCache(ctx, filepath.Join(filepath.Dir(dir), kind+".lock"), lock.Forever)
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(dir) {
		return dir, nil
	}
	partial := filepath.Join(filepath.Dir(dir), kind+".partial")
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := build(partial); err != nil {
		_ = os.RemoveAll(partial) // or else the next build does
		return "", err
	}
	built, err := os.Open(partial)
	if err != nil {
		return "", err
	}
	if err := errors.Join(unix.Syncfs(int(built.Fd())), built.Close()); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

// imageStore returns a containerd folder that holds the images, unpacked. A short-lived host imports them.
func (s *Sandbox) imageStore(ctx context.Context, base string, software Software) (string, error) {
	recipe := []string{filepath.Base(base)}
	// The format of the folder is that of the containerd which writes it.
	inputs := slices.Sorted(maps.Values(software.Runtime))
	for _, image := range software.Images {
		inputs = append(inputs, image.Path)
	}
	for _, path := range inputs {
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		recipe = append(recipe, fmt.Sprint(filepath.Base(path), " ", info.Size(), info.ModTime().UnixNano()))
	}
	return cached(ctx, s.cacheDir, "images", strings.Join(recipe, "\n"), func(dir string) (err error) {
		s.report("Unpacking %d images (once)", len(software.Images))
		importer := &Host{Name: "image.importer", Number: importerNumber, sandbox: s}
		defer func() { err = errors.Join(err, importer.Destroy()) }()
		if err := importer.makeDisk(base, Software{PauseImage: software.PauseImage, Runtime: software.Runtime}); err != nil {
			return err
		}
		if err := os.Mkdir(importer.path(containerdDir), 0o711); err != nil {
			return err
		}
		if err := importer.Boot(ctx); err != nil {
			return err
		}
		for _, image := range software.Images {
			if err := importer.importImage(ctx, image.Path); err != nil {
				return err
			}
		}
		if _, err := importer.Output(ctx, nil, "systemctl", "stop", "containerd"); err != nil {
			return err
		}
		if err := importer.Stop(); err != nil {
			return err
		}
		return os.Rename(importer.path(containerdDir), dir)
	})
}

func (h *Host) importImage(ctx context.Context, path string) error {
	archive, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	_, err = h.Output(ctx, archive, "ctr", "--namespace=k8s.io", "images", "import", "-")
	return err
}

// cloneImageStore shares blobs and unpacked layers, which containerd never rewrites, and copies the rest.
func cloneImageStore(ctx context.Context, store, clone string) error {
	if err := run(exec.CommandContext(ctx, "cp", "--archive", "--link", store, clone)); err != nil {
		return err
	}
	plugins, err := subfolders(store)
	if err != nil {
		return err
	}
	for _, plugin := range plugins {
		entries, err := os.ReadDir(filepath.Join(store, plugin))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if !entry.Type().IsRegular() {
				continue
			}
			if err := copyFile(filepath.Join(store, plugin, entry.Name()), filepath.Join(clone, plugin, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}
