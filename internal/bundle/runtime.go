package bundle

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/release"
)

const officialRuntimes = "https://github.com"

// RuntimeVersions are the releases of a bundle's container runtime, without a leading "v".
type RuntimeVersions struct {
	Containerd string `json:"containerd"`
	Runc       string `json:"runc"`
	CNI        string `json:"cniPlugins"`
}

// PinnedRuntime is what a bundle gets unless told otherwise. containerd's is of its long-term line.
func PinnedRuntime() RuntimeVersions {
	return RuntimeVersions{Containerd: "2.3.7", Runc: "1.5.3", CNI: "1.10.0"}
}

func (v RuntimeVersions) orPinned() RuntimeVersions {
	or := func(asked, pinned string) string { return strings.TrimPrefix(cmp.Or(asked, pinned), "v") }
	pinned := PinnedRuntime()
	return RuntimeVersions{or(v.Containerd, pinned.Containerd), or(v.Runc, pinned.Runc), or(v.CNI, pinned.CNI)}
}

// Versions go into URLs and are compared by their numbers, so pre-releases do not pass.
var exactRelease = regexp.MustCompile(`^v?(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}$`)

// check judges the versions that were asked for.
func (v RuntimeVersions) check(source string) error {
	pinned := PinnedRuntime()
	for _, asked := range []struct{ flag, version, example string }{
		{"--containerd-version", v.Containerd, pinned.Containerd}, {"--runc-version", v.Runc, pinned.Runc}, {"--cni-plugins-version", v.CNI, pinned.CNI},
	} {
		switch {
		case asked.version == "":
		case strings.HasSuffix(source, ".tar"):
			return finding.Errorf("", "%s cannot change what %s holds", asked.flag, source).Next("drop it, or use --source %s", Upstream)
		case !exactRelease.MatchString(asked.version):
			return finding.Errorf("", "%s %q is not a release", asked.flag, asked.version).Next("give three numbers, such as %s", asked.example)
		}
	}
	// 1.6 brought the CRI that the kubelet speaks, and 2.0 the module that Packages compiles.
	oldest := "1.6"
	if source == Packages {
		oldest = "2.0"
	}
	if release.Older(v.Containerd, oldest) {
		return finding.Errorf("", "--containerd-version %s is too old: the %s source takes %s or later", v.Containerd, source, oldest).
			Next("leave it out, for %s", pinned.Containerd)
	}
	return nil
}

// RuntimeVersions also knows those of the bundles that do not record them: each source then had one set.
func (m Manifest) RuntimeVersions() RuntimeVersions {
	return cmp.Or(m.Runtime, map[string]RuntimeVersions{
		Upstream: {Containerd: "2.1.5", Runc: "1.3.3", CNI: "1.8.0"},
		Packages: {Containerd: "1.6.20", Runc: "1.1.5", CNI: "1.1.1"}, // Debian 12's
	}[m.Source])
}

// ContainerdPrograms are those of containerd's that a node needs.
func ContainerdPrograms() []string { return []string{"containerd", "containerd-shim-runc-v2", "ctr"} }

// basicPlugins are the CNI plugins that pod networks most often expect to find.
func basicPlugins() []string { return []string{"bridge", "host-local", "loopback", "portmap"} }

func releasedPlugins() []string {
	return append(basicPlugins(), "bandwidth", "dhcp", "dummy", "firewall", "host-device", "ipvlan", "macvlan", "ptp", "sbr", "static", "tap", "tuning", "vlan", "vrf")
}

func partsIn(folder string, names []string, from entry) []part {
	parts := make([]part, len(names))
	for i, name := range names {
		parts[i] = part{File{Path: folder + name}, from}
	}
	return parts
}

// upstreamRuntime is containerd, runc and the CNI plugins as their projects release them.
func upstreamRuntime(c *cache, options Options) ([]part, error) {
	// Whoever needs a mirror for Kubernetes cannot be assumed to reach GitHub.
	from, err := serverAt(c, cmp.Or(options.RuntimeMirror, os.Getenv(runtimeMirrorVariable), options.ReleaseMirror, os.Getenv(release.MirrorVariable), officialRuntimes),
		"--runtime-mirror", runtimeMirrorVariable)
	if err != nil {
		return nil, err
	}
	asset := func(project, version, name string) *url.URL {
		return from.base.JoinPath(project, "releases/download", "v"+version, name)
	}
	archive := func(project, version, name, sumSuffix string, programs []string) entry {
		address := asset(project, version, name)
		return entry{
			key:   cacheKey(path.Base(project)+"-"+version, append([]string{address.Redacted()}, programs...)...),
			doing: "downloading " + address.Redacted(),
			fill: func(ctx context.Context, dir string) error {
				return inScratch(dir, func(scratch string) error {
					packed := filepath.Join(scratch, name)
					if err := from.download(ctx, address, asset(project, version, name+sumSuffix), packed); err != nil {
						return err
					}
					return unpackPrograms(packed, programs, dir)
				})
			},
		}
	}
	runc := asset("opencontainers/runc", options.Runtime.Runc, "runc."+options.Arch)
	return slices.Concat(
		partsIn(ProgramsFolder, ContainerdPrograms(), archive("containerd/containerd", options.Runtime.Containerd,
			containerdArchive(options.Runtime.Containerd, options.Arch), ".sha256sum", ContainerdPrograms())),
		partsIn(PluginsFolder, releasedPlugins(), archive("containernetworking/plugins", options.Runtime.CNI,
			fmt.Sprintf("cni-plugins-linux-%s-v%s.tgz", options.Arch, options.Runtime.CNI), ".sha256", releasedPlugins())),
		[]part{binaryPart("runc", entry{
			key:   cacheKey("runc-"+options.Runtime.Runc, runc.Redacted()),
			doing: "downloading " + runc.Redacted(),
			fill: func(ctx context.Context, dir string) error {
				return from.download(ctx, runc, asset("opencontainers/runc", options.Runtime.Runc, "runc.sha256sum"), filepath.Join(dir, "runc"))
			},
		})},
	), nil
}

// containerdArchive names the static build, which does not depend on the host's C library. Before 1.7 there is none to rely on.
func containerdArchive(version, arch string) string {
	if release.Older(version, "1.7") {
		return fmt.Sprintf("containerd-%s-linux-%s.tar.gz", version, arch)
	}
	return fmt.Sprintf("containerd-static-%s-linux-%s.tar.gz", version, arch)
}

// unpackPrograms takes the files with these base names out of a .tar.gz.
func unpackPrograms(packed string, programs []string, dir string) error {
	file, err := os.Open(packed)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for archive, owed := tar.NewReader(plain), slices.Clone(programs); len(owed) > 0; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%s lacks %s", filepath.Base(packed), strings.Join(owed, ", "))
		} else if err != nil {
			return err
		}
		i := slices.Index(owed, path.Base(header.Name))
		if i < 0 || header.Typeflag != tar.TypeReg {
			continue
		}
		if err := atomicfile.Copy(filepath.Join(dir, owed[i]), archive, 0o755); err != nil {
			return err
		}
		owed = slices.Delete(owed, i, i+1)
	}
	return nil
}
