package bundle

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/release"
	"slipway/internal/toolchain"
)

// NewestPrebuilt is the newest Kubernetes that the Packages source has without compiling it.
const NewestPrebuilt = "v1.34.3"

// PackagedVersions are the Kubernetes releases that the Packages source is known to have, oldest first.
func PackagedVersions() []string {
	return []string{"v1.31.4", "v1.32.3", "v1.33.4", NewestPrebuilt, "v1.35.4", "v1.36.3", "v1.37.2"}
}

// packagedKubernetes holds the named programs: conda-forge's where it has the minor for this machine, and else compiled here.
func packagedKubernetes(version, arch string, programs []string) entry {
	made := condaKubernetes(version, programs)
	if release.MinorsBetween(NewestPrebuilt, version) > 0 || arch != runtime.GOARCH {
		made = compiledKubernetes(version, arch, programs)
	}
	fill := made.fill
	made.fill = func(ctx context.Context, dir string) error {
		err := fill(ctx, dir)
		if failed, ok := errors.AsType[finding.Finding](err); ok && !slices.Contains(PackagedVersions(), version) {
			return failed.Next("the %s source is known to have %s; for other versions use --source %s", Packages, strings.Join(PackagedVersions(), ", "), Upstream)
		}
		return err
	}
	return made
}

func condaKubernetes(version string, programs []string) entry {
	number := strings.TrimPrefix(version, "v")
	return entry{
		key:   cacheKey("kubernetes-"+version+"-"+runtime.GOARCH, programs...),
		doing: "downloading Kubernetes " + version + " from conda-forge",
		fill: func(ctx context.Context, dir string) error {
			return inScratch(dir, func(scratch string) error {
				prefix := filepath.Join(scratch, "env")
				_, err := toolchain.Run(ctx, scratch, nil, "micromamba", "create", "--yes", "--prefix", prefix,
					"--override-channels", "--channel", "conda-forge", "kubernetes-server=="+number, "kubernetes-client=="+number)
				if err != nil {
					return err
				}
				for _, program := range programs {
					if err := os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)); err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
}

// KubernetesBuild is a build from Kubernetes' module, such as "v1.37.2", whose programs know their version. The caller names them.
// All such builds share their packages in Go's cache.
func KubernetesBuild(name, version string) toolchain.GoBuild {
	_, afterMajor, _ := strings.Cut(version, ".")
	minor, _, _ := strings.Cut(afterMajor, ".")
	const stamp = "k8s.io/component-base/version."
	return toolchain.GoBuild{
		Name: name, Module: "k8s.io/kubernetes", Version: version, Siblings: "v0." + afterMajor,
		Variables: []string{stamp + "gitVersion=" + version, stamp + "gitMajor=1", stamp + "gitMinor=" + minor},
	}
}

func compiledKubernetes(version, arch string, programs []string) entry {
	build := KubernetesBuild("kubernetes", version)
	build.Commands = under("cmd/", programs)
	build.Arch = arch
	made := compiled(build)
	made.doing += ", which takes about 15 minutes of one core"
	return made
}

// packagedRuntime is containerd, runc and the CNI plugins, compiled so that they need no library of the host.
func packagedRuntime(versions RuntimeVersions, arch string) []part {
	const containerd, plugins = "github.com/containerd/containerd/v2", "github.com/containernetworking/plugins"
	runc := compiled(toolchain.GoBuild{
		Name: "runc", Module: "github.com/opencontainers/runc", Version: withV(versions.Runc),
		Tags: "seccomp,netgo,osusergo", Library: "libseccomp-dev", Link: "-lseccomp",
	})
	// runc needs a C compiler, and this machine has one only for itself.
	if arch != runtime.GOARCH {
		runc = debianRunc(arch)
	}
	return slices.Concat(
		partsIn(ProgramsFolder, ContainerdPrograms(), compiled(toolchain.GoBuild{
			Name: "containerd", Module: containerd, Version: withV(versions.Containerd), Commands: under("cmd/", ContainerdPrograms()),
			Arch: arch, Tags: "no_btrfs", Variables: []string{containerd + "/version.Version=" + withV(versions.Containerd)},
		})),
		partsIn(ProgramsFolder, []string{"runc"}, runc),
		partsIn(PluginsFolder, basicPlugins(), compiled(toolchain.GoBuild{
			Name: "cni-plugins", Module: plugins, Version: withV(versions.CNI), Arch: arch,
			Commands:  under("plugins/", []string{"main/bridge", "ipam/host-local", "main/loopback", "meta/portmap"}),
			Variables: []string{plugins + "/pkg/utils/buildversion.BuildVersion=" + withV(versions.CNI)},
		})),
	)
}

func under(folder string, names []string) []string {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = folder + name
	}
	return paths
}
