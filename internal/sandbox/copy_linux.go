package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// CopyTo copies the hosts and their pod network into a new folder, which must be on the cache's file system.
// The hosts must be stopped.
func (s *Sandbox) CopyTo(ctx context.Context, dir string) error {
	hosts, err := s.Hosts()
	if err != nil {
		return err
	}
	for _, host := range hosts {
		if host.Running() {
			return fmt.Errorf("host %s is running, so its disk cannot be copied", host.Name)
		}
	}
	return copyHosts(ctx, s.Dir(), dir)
}

// CopyFrom gives a sandbox that has no hosts those of a folder that CopyTo made. They have no power until Boot.
func (s *Sandbox) CopyFrom(ctx context.Context, dir string) error {
	if exists(s.hostsDir()) {
		return fmt.Errorf("sandbox %q has had hosts already", s.Name)
	}
	return copyHosts(ctx, dir, s.Dir())
}

func copyHosts(ctx context.Context, from, to string) error {
	names, err := subfolders(filepath.Join(from, hostsFolder))
	if err != nil {
		return err
	}
	var copies errgroup.Group
	for _, name := range names {
		copies.Go(func() error {
			return copyDisk(ctx, filepath.Join(from, hostsFolder, name), filepath.Join(to, hostsFolder, name))
		})
	}
	err = copies.Wait()
	if err != nil || !exists(filepath.Join(from, podRangesName)) {
		return err
	}
	return copyFile(filepath.Join(from, podRangesName), filepath.Join(to, podRangesName))
}

// copyDisk shares the files that a host never writes to, and copies the others.
func copyDisk(ctx context.Context, from, to string) error {
	for _, dir := range []string{rootDir, workDir} {
		if err := os.MkdirAll(filepath.Join(to, dir), 0o755); err != nil {
			return err
		}
	}
	share := exec.CommandContext(ctx, "cp", "--archive", "--link", filepath.Join(from, layerDir), to)
	if err := run(share); err != nil {
		return err
	}
	// etcd's log is mostly zeros.
	duplicate := exec.CommandContext(ctx, "cp", "--archive", "--sparse=always",
		filepath.Join(from, upperDir), filepath.Join(from, baseLink), filepath.Join(from, recordName), to)
	if err := run(duplicate); err != nil {
		return err
	}
	// Where overlayfs keeps an index, it notes the lower folder here, and refuses to mount with any other.
	err := unix.Removexattr(filepath.Join(to, upperDir), "trusted.overlay.origin")
	if err != nil && !errors.Is(err, unix.ENODATA) {
		return err
	}
	// The containers' own layers are shared too. No container outlives a boot, so nothing writes to them again.
	return cloneImageStore(ctx, filepath.Join(from, containerdDir), filepath.Join(to, containerdDir))
}

// ReplacePrograms puts a file of the machine in place of those of the paths that a stopped host was made with.
func (h *Host) ReplacePrograms(source string, paths ...string) error {
	for _, path := range paths {
		at := filepath.Join(h.path(layerDir), path)
		if !exists(at) {
			continue
		}
		// Other disks share the old file, so it must not be written to.
		if err := os.Remove(at); err != nil {
			return err
		}
		if err := linkOrCopy(source, at); err != nil {
			return err
		}
	}
	return nil
}

// CachedCopy returns the folder in the cache that belongs to a build and a name. If there is none, fill makes it.
// It removes the folders of every other build, so the caller must keep other users of the cache's copies out.
func (s *Sandbox) CachedCopy(ctx context.Context, build, name string, fill func(dir string) error) (string, error) {
	all, err := filepath.Glob(filepath.Join(partsDir(s.cacheDir), "cluster-*"))
	if err != nil {
		return "", err
	}
	kind := "cluster-" + build
	for _, path := range all {
		if strings.HasPrefix(filepath.Base(path), kind+"-") {
			continue
		}
		if err := discard(path); err != nil {
			return "", err
		}
	}
	return cached(ctx, s.cacheDir, kind, name, fill)
}

// LastingCopy is CachedCopy for hosts that are the same for every build.
func (s *Sandbox) LastingCopy(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	return cached(ctx, s.cacheDir, "hosts", name, fill)
}

// discard renames a folder before it removes it, since one that is half removed would pass for a whole copy.
func discard(path string) error {
	doomed := filepath.Join(filepath.Dir(path), "discarded")
	if err := os.RemoveAll(doomed); err != nil {
		return err
	}
	if err := os.Rename(path, doomed); err != nil {
		return err
	}
	return os.RemoveAll(doomed)
}
