// Package kubeletsetup tells where a host's kubelet gets its config and flags, and what they are. It only reads.
// It believes the running process, and while there is none, the unit.
package kubeletsetup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/render"
)

// Disk gives a host's files.
type Disk struct {
	Read func(file string) ([]byte, error)
	List func(dir string) ([]fs.DirEntry, error)
}

// Through is this host's disk, with the files as read gives them.
func Through(read func(file string) ([]byte, error)) Disk { return Disk{Read: read, List: os.ReadDir} }

// content is empty for a file that cannot be read, as it is to systemd for an optional one.
func (d Disk) content(file string) []byte {
	content, _ := d.Read(file)
	return content
}

// Setup is a host's kubelet.
type Setup struct {
	config.KubeletFiles
	// Running says that Flags are those of its process. Otherwise they are those of its Service, if that is understood.
	Running bool
	Flags   []config.Arg
	Service Service
}

// Read takes a kubelet of which nothing can be told for one that reads the usual files.
func Read(ctx context.Context, l layout.Layout) Setup {
	if l.Windows() {
		return Setup{}
	}
	process, _ := ProcessFlags(ctx) // the service stands in for it
	setup := Describe(l, process, ReadService(Through(os.ReadFile)))
	if setup.OtherConfig && sameFile(setup.ConfigFile, l.KubeletConfig()) {
		setup.OtherConfig, setup.ConfigFile = false, ""
	}
	return setup
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// ProcessFlags are those with which the kubelet runs now.
func ProcessFlags(ctx context.Context) ([]config.Arg, error) {
	process, err := host.FindProcess(ctx, "kubelet")
	if err != nil {
		return nil, err
	}
	flags := ParseFlags(process.Args)
	if _, onlyAsked := config.ArgValue(flags, "version"); onlyAsked {
		return nil, errors.New("kubelet is not running")
	}
	return flags, nil
}

// ParseFlags reads a kubelet's command line.
func ParseFlags(words []string) []config.Arg {
	flags := render.ParseArgs(words)
	for i := range flags {
		flags[i].Name = FlagName(flags[i].Name)
	}
	return flags
}

// Describe is Read for flags and a service that are known. A kubelet that is down has no flags.
func Describe(l layout.Layout, process []config.Arg, service Service) Setup {
	setup := Setup{Running: len(process) > 0, Flags: process, Service: service}
	if !setup.Running && service.Understood {
		setup.Flags = service.Args()
	}
	if len(setup.Flags) == 0 {
		return setup
	}
	if file := ConfigFile(setup.Flags); file != l.KubeletConfig() {
		setup.OtherConfig, setup.ConfigFile = true, file
	}
	setup.OtherFlags = setup.OtherConfig
	if service.Understood {
		setup.OtherFlags = !service.reads(l.KubeletFlags())
	}
	return setup
}

// ConfigFile is the one that --config names, or "". A service starts in the root folder.
func ConfigFile(flags []config.Arg) string {
	if file, _ := config.ArgValue(flags, "config"); file != "" {
		return path.Join("/", file)
	}
	return ""
}

// DropIns are the files in the folder that --config-dir names, the weakest first.
func DropIns(d Disk, flags []config.Arg) ([]string, error) {
	dir, _ := config.ArgValue(flags, "config-dir")
	if dir == "" {
		return nil, nil
	}
	return dropInsBelow(d, path.Join("/", dir))
}

func dropInsBelow(d Disk, dir string) (files []string, err error) {
	entries, err := d.List(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		switch {
		case entry.IsDir():
			deeper, err := dropInsBelow(d, name)
			if err != nil {
				return nil, err
			}
			files = append(files, deeper...)
		case strings.HasSuffix(name, ".conf"):
			files = append(files, name)
		}
	}
	return files, nil
}

// ReadConfig reads a kubelet's config file, or one of its drop-ins.
func ReadConfig(d Disk, file string) (config.Document, error) {
	content, err := d.Read(file)
	if err != nil {
		return nil, fmt.Errorf("read the kubelet's config: %w", err)
	}
	document := config.ParseDocument(content)
	if document == nil {
		return nil, fmt.Errorf("the kubelet's config %s is not a YAML mapping", file)
	}
	return document, nil
}

// FlagsOf gives a node's flags as the files that slipway may write have them: kubeadm-flags.env, or else all of the service's.
func FlagsOf(spec *config.Spec, read func(file string) ([]byte, error)) []config.Arg {
	if spec.Facts.Kubelet.OtherFlags {
		return ReadService(Through(read)).Args()
	}
	return render.ParseKubeletFlagsOn(spec.Layout, Through(read).content(spec.Layout.KubeletFlags()))
}
