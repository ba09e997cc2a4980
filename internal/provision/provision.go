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
	return &Provisioner{bundle: from, placed: new(sync.Map), self: sync.OnceValues(func() (remote.File, error) { return remote.LocalFile(slipway, "", 0o755) })}
}

// For serves another bundle to the hosts that this one has given slipway.
func (p *Provisioner) For(other *bundle.Bundle) *Provisioner {
	return &Provisioner{bundle: other, self: p.self, placed: p.placed}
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
	sent, err := conn.Upload(ctx, file)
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
	if err != nil {
		return err
	}
	files := []remote.File{remote.Bytes(stagingDir()+"/"+bundle.ManifestName, 0o600, manifest)}
	for _, file := range p.bundle.Files {
		if slices.Contains(planned.Uses, file.Path) {
			files = append(files, p.upload(file, 0o600))
		}
	}
	for _, file := range files {
		if _, err := conn.Upload(ctx, file); err != nil {
			return err
		}
	}
	if err := p.Ask(ctx, conn, Question{Args: installArgs(want, "--bundle", stagingDir()), Listen: listen}, nil); err != nil {
		return err
	}
	return conn.Run(ctx, remote.Command{Args: []string{"rm", "-rf", stagingDir()}})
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
