// Package provision brings slipway and a bundle's content to hosts over SSH, sending only what each lacks.
package provision

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/install"
	"slipway/internal/layout"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// Want says what a host is to get.
type Want = install.Want

// Conn is a host that is logged in to.
type Conn interface {
	Platform() (system, arch string)
	Run(context.Context, remote.Command) error
	Upload(context.Context, remote.File) (sent bool, err error)
}

// Provisioner serves any number of hosts at once.
type Provisioner struct {
	bundle *bundle.Bundle
	self   func() (remote.File, error)
	// placed maps each Conn to the path of its host's slipway.
	placed *sync.Map
	packer *packer
}

// New takes a nil bundle for hosts that get only slipway.
func New(from *bundle.Bundle) *Provisioner {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return With(from, self)
}

// With is New for a caller that is not slipway, and names one for this machine's platform.
func With(from *bundle.Bundle, slipway string) *Provisioner {
	return &Provisioner{bundle: from, placed: new(sync.Map), packer: &packer{packs: map[string]func() (*io.SectionReader, error){}}, self: sync.OnceValues(func() (remote.File, error) { return remote.LocalFile(slipway, "", 0o755) })}
}

// For serves another bundle to the hosts that this one has given slipway.
func (p *Provisioner) For(other *bundle.Bundle) *Provisioner {
	return &Provisioner{bundle: other, self: p.self, placed: p.placed, packer: p.packer}
}

func binDir() string { return layout.Layout{}.StateDir() + "/bin" }

// stagingDir outlasts a failure, so that the next run need not send the same files.
func stagingDir() string { return layout.Layout{}.StateDir() + "/bundle" }

// Slipway gives the host this binary, or the bundle's for another platform, and returns its path there.
// The name holds the checksum, so that operators with different builds do not replace each other's.
func (p *Provisioner) Slipway(ctx context.Context, conn Conn) (string, error) {
	if path, done := p.placed.Load(conn); done {
		return path.(string), nil
	}
	file, err := p.slipwayFor(conn.Platform())
	if err != nil {
		return "", err
	}
	file.Path = binDir() + "/slipway-" + file.SHA256[:12]
	sent, err := conn.Upload(ctx, p.packer.pack(file, ""))
	if sent {
		err = conn.Run(ctx, remote.Command{Args: []string{"find", binDir(), "-type", "f", "-mtime", "+7", "-delete"}})
	}
	if err != nil {
		return "", err
	}
	p.placed.Store(conn, file.Path)
	return file.Path, nil
}

func (p *Provisioner) slipwayFor(system, arch string) (remote.File, error) {
	if system == runtime.GOOS && arch == runtime.GOARCH {
		return p.self()
	}
	if p.bundle != nil && p.bundle.Arch == arch {
		if file, held := p.bundle.Program(bundle.Slipway); held {
			return p.upload(file, 0o755), nil
		}
	}
	return remote.File{}, finding.Errorf("HostPlatform", "the host is %s/%s, this slipway is for %s/%s, and no bundle has one for the host", system, arch, runtime.GOOS, runtime.GOARCH).
		Next("make a bundle with `slipway bundle create --arch %s --slipway FILE -o FILE.tar`, and name it in the fleet", arch)
}

func (p *Provisioner) upload(file bundle.File, mode os.FileMode) remote.File {
	return remote.File{
		Path: stagingDir() + "/" + file.Path, Mode: mode, Size: file.Size, SHA256: file.SHA256,
		Open: func() (io.ReadCloser, error) { return p.bundle.Read(file) },
	}
}

// Install runs `slipway install` on the host, and passes its events on.
func (p *Provisioner) Install(ctx context.Context, conn Conn, want Want, listen func(ui.Event)) error {
	planned, err := p.Plan(ctx, conn, want)
	if err != nil || len(planned.Changes) == 0 {
		return err
	}
	manifest, err := p.bundle.Encode()
	if err == nil {
		_, err = conn.Upload(ctx, remote.Bytes(stagingDir()+"/"+bundle.ManifestName, 0o600, manifest))
	}
	if err != nil {
		return err
	}
	installs := func(ctx context.Context, want Want) error {
		return p.Ask(ctx, conn, Question{Args: installArgs(want, "--bundle", stagingDir()), Listen: listen}, nil)
	}
	// The runtime is installed and started while the images are on their way.
	var first []string
	early := want
	if early.Parts = []string{install.Runtime}; len(want.Parts) == 0 {
		ofRuntime, err := p.Plan(ctx, conn, early)
		if first = ofRuntime.Uses; err != nil {
			return err
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	if len(first) > 0 {
		if err := p.send(ctx, conn, first); err != nil {
			return err
		}
		group.Go(func() error { return installs(groupCtx, early) })
	}
	group.Go(func() error {
		return p.send(groupCtx, conn, slices.DeleteFunc(planned.Uses, func(path string) bool { return slices.Contains(first, path) }))
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if err := installs(ctx, want); err != nil {
		return err
	}
	return conn.Run(ctx, remote.Command{Args: []string{"rm", "-rf", stagingDir()}})
}

// send compresses with gzip for a host of another platform, whose slipway is the bundle's and may be older.
func (p *Provisioner) send(ctx context.Context, conn Conn, paths []string) error {
	unpacker, err := p.Slipway(ctx, conn)
	if system, arch := conn.Platform(); system != runtime.GOOS || arch != runtime.GOARCH {
		unpacker = ""
	}
	for _, file := range p.bundle.Files {
		if err == nil && slices.Contains(paths, file.Path) {
			_, err = conn.Upload(ctx, p.packer.pack(p.upload(file, 0o600), unpacker))
		}
	}
	return err
}

// Plan says what Install would change. Of the bundle it sends only the manifest.
func (p *Provisioner) Plan(ctx context.Context, conn Conn, want Want) (install.Result, error) {
	if p.bundle == nil {
		return install.Result{}, errors.New("there is no bundle to install from")
	}
	manifest, err := p.bundle.Encode()
	if err != nil {
		return install.Result{}, err
	}
	var planned install.Result
	err = p.Ask(ctx, conn, Question{Args: installArgs(want, "--bundle", "-", "--dry-run"), Input: bytes.NewReader(manifest)}, &planned)
	return planned, err
}

func installArgs(want Want, more ...string) []string {
	return append([]string{
		"install", "--output=json", "--only=" + strings.Join(want.Parts, ","), fmt.Sprint("--control-plane=", want.ControlPlane), fmt.Sprint("--ipv6=", want.IPv6),
	}, more...)
}
