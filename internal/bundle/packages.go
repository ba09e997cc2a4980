package bundle

import (
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"slipway/internal/bundle/rootfs"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/toolchain"
)

// The images for tests, which only a Packages bundle has.
const (
	// BusyboxImage sleeps unless it is given a command.
	BusyboxImage = "example.com/busybox:1"
	// HAProxyImage has haproxy as its entry point.
	HAProxyImage = "example.com/haproxy:1"
)

const (
	// imageRevision is part of each image's cache key. Raise it when the content of images changes.
	imageRevision = "2"
)

func packagesParts(c *cache, options Options, images []wantedImage) ([]part, error) {
	arch := options.Arch
	if runtime.GOOS != "linux" || toolchain.Multiarch(arch) == "" || toolchain.Multiarch(runtime.GOARCH) == "" {
		return nil, finding.Errorf("", "the %s source cannot build for linux/%s on %s/%s", Packages, options.Arch, runtime.GOOS, runtime.GOARCH).
			Next("use --source %s", Upstream)
	}
	if pinned := (RuntimeVersions{}).orPinned(); arch != runtime.GOARCH && options.Runtime.Runc != pinned.Runc {
		return nil, finding.Errorf("", "for another architecture, the %s source has only Debian's runc", Packages).
			Next("leave out runc's version, or use --source %s", Upstream)
	}
	binaries := append(NodePrograms(), layout.APIServer, layout.ControllerManager, layout.Scheduler, kubeProxy)
	kubernetes := packagedKubernetes(options.Version, arch, binaries)
	sleeper := compiled(toolchain.GoBuild{Arch: arch, Name: pause, Main: pauseSource})

	parts := packagedRuntime(options.Runtime, arch)
	for _, binary := range binaries {
		parts = append(parts, binaryPart(binary, kubernetes))
	}
	for _, image := range slices.Concat(images, options.etcdPatchImages()) {
		s := standIn{component: image.component, names: append([]string{image.name}, image.otherTags...), program: image.component, from: kubernetes}
		switch image.component {
		case pause:
			s.from = sleeper
		case coreDNS:
			s.from = compiled(toolchain.GoBuild{Arch: arch, Name: coreDNS, Module: "github.com/coredns/coredns", Version: "v1.13.2", Main: coreDNSSource})
		case layout.Etcd, etcdPatch:
			version, known := etcdModuleVersion(image.name)
			if !known {
				return nil, finding.Errorf("", "the %s source has no stand-in for %s", Packages, image.name).Next("use --source %s", Upstream)
			}
			s.program = layout.Etcd
			s.from = compiled(toolchain.GoBuild{Arch: arch, Name: layout.Etcd, Module: "go.etcd.io/etcd/server/v3", Version: version})
			if image.component == layout.Etcd {
				parts = append(parts, binaryPart(layout.Etcd, s.from))
			}
			// A tag of another etcd minor would be another program.
			s.names = slices.DeleteFunc(s.names, func(name string) bool {
				other, _ := etcdModuleVersion(name)
				return other != version
			})
		}
		parts = append(parts, s.part(c, arch))
	}
	if options.withFlannel() {
		parts = append(parts, standIn{component: flannel, names: []string{config.DefaultFlannelImage}, program: flannel, alias: "opt/bin/flanneld", from: compiled(toolchain.GoBuild{
			Arch: arch, Name: flannel, Module: "github.com/flannel-io/flannel", Version: config.FlannelVersion,
			// Only VXLAN is used. These two backends need a cloud's SDK and a C compiler.
			Without: []string{"pkg/backend/tencentvpc", "pkg/backend/udp"},
		})}.part(c, arch), packagedEnforcer(arch).part(c, arch))
	}
	return append(parts,
		standIn{component: "busybox", names: []string{BusyboxImage}, program: pause, from: sleeper}.part(c, arch),
		standIn{component: probe, names: []string{config.DefaultProbeImage}, program: pause, from: sleeper}.part(c, arch),
		standIn{component: haproxy, names: []string{HAProxyImage}, program: haproxy}.part(c, arch),
	), nil
}

// etcdModuleVersion is the one patch release that stands in for every tag of an etcd minor.
func etcdModuleVersion(image string) (version string, known bool) {
	for minor, version := range map[string]string{"3.5.": "v3.5.36", "3.6.": "v3.6.17", "3.7.": "v3.7.4"} {
		if strings.Contains(image, ":"+minor) {
			return version, true
		}
	}
	return "", false
}

// standIn is an image made of one program and a shell.
type standIn struct {
	component string
	names     []string
	program   string
	// alias, if set, is where the released image has the program.
	alias string
	// from holds the program. Without it, the program is Debian's.
	from entry
}

func (s standIn) part(c *cache, arch string) part {
	debian, native := debianPackages(arch), debianPackages(runtime.GOARCH)
	needs := []entry{debian}
	if arch != runtime.GOARCH {
		needs = append(needs, native)
	}
	if s.from.key != "" {
		needs = append(needs, s.from)
	}
	return imagePart(s.component, s.names, entry{
		key:   cacheKey("image-"+s.component, append([]string{imageRevision, debian.key, s.from.key}, s.names...)...),
		doing: "making the image " + s.names[0],
		needs: needs,
		fill: func(ctx context.Context, dir string) error {
			image, err := s.build(ctx, c,
				rootfs.Debian{Dir: c.path(debian, "root"), Arch: arch},
				rootfs.Debian{Dir: c.path(native, "root"), Arch: runtime.GOARCH})
			if err != nil {
				return err
			}
			return saveImage(image, s.names, filepath.Join(dir, s.component+".tar"))
		},
	})
}

func (s standIn) build(ctx context.Context, c *cache, debian, native rootfs.Debian) (v1.Image, error) {
	shell, err := debian.Shell(ctx, native)
	if err != nil {
		return nil, err
	}
	own := rootfs.Tree{}
	if s.from.key == "" {
		err = debian.AddNamed(own, rootfs.ProgramDir+s.program)
	} else {
		err = debian.Add(own, rootfs.ProgramDir+s.program, c.path(s.from, s.program))
	}
	if s.alias != "" {
		own[s.alias] = rootfs.Node{LinkTo: "/" + rootfs.ProgramDir + s.program}
	}
	if err == nil && (s.program == kubeProxy || s.program == flannel) {
		err = debian.AddPacketFilters(own)
	}
	if err != nil {
		return nil, err
	}
	start := v1.Config{Entrypoint: []string{s.program}}
	if s.program == pause && s.component != pause {
		// The program only keeps the container alive, so a pod's args replace it.
		start = v1.Config{Cmd: []string{s.program}}
	}
	if s.component == probe {
		start = v1.Config{Cmd: []string{"sh"}}
	}
	return rootfs.Image(debian.Arch, start, shell, own)
}
