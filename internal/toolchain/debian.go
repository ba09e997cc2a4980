package toolchain

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// UnpackDebian unpacks the packages that these arguments make apt-get fetch, for amd64 or arm64.
func UnpackDebian(ctx context.Context, arch string, fetch []string, scratch, root string) error {
	lists, archives, status := filepath.Join(scratch, "lists"), filepath.Join(scratch, "archives"), filepath.Join(scratch, "status")
	err := errors.Join(os.MkdirAll(filepath.Join(lists, "partial"), 0o755), os.MkdirAll(filepath.Join(archives, "partial"), 0o755),
		os.WriteFile(status, nil, 0o644))
	if err != nil {
		return err
	}
	// With an empty status file apt takes nothing as installed, and so fetches every dependency.
	private := []string{
		"-qq", "-o", "Dir::State::lists=" + lists, "-o", "Dir::State::status=" + status,
		"-o", "Dir::Cache=" + scratch, "-o", "Dir::Cache::archives=" + archives,
		"-o", "Debug::NoLocking=true", "-o", "Acquire::Languages=none", "-o", "Acquire::GzipIndexes=false",
		"-o", "APT::Architecture=" + arch, "-o", "APT::Architectures=" + arch,
	}
	for _, args := range [][]string{{"update"}, fetch} {
		if _, err := Run(ctx, archives, nil, "apt-get", slices.Concat(private, args)...); err != nil {
			return err
		}
	}
	debs, err := fs.Glob(os.DirFS(archives), "*.deb")
	if err != nil {
		return err
	}
	for _, deb := range debs {
		if _, err := Run(ctx, archives, nil, "dpkg-deb", "--extract", deb, root); err != nil {
			return err
		}
	}
	return nil
}

// Multiarch is Debian's name for an architecture's folder of libraries. It is empty for others than amd64 and arm64.
func Multiarch(arch string) string {
	return map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[arch]
}
