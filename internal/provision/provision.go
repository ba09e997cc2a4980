// Package provision brings slipway and a bundle's content to hosts over SSH, sending only what each lacks.
package provision

import (
	"bytes"
	"context"
	"encoding/json"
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
)

// Want says what a host is to get.
type Want = install.Want

// Provisioner serves any number of hosts at once.
type Provisioner struct {
	bundle *bundle.Bundle
	self   func() (remote.File, error)
	// placed maps each *remote.Conn to the path of its host's slipway.
	placed sync.Map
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
	return &Provisioner{bundle: from, self: sync.OnceValues(func() (remote.File, error) { return remote.LocalFile(slipway, "", 0o755) })}
}

func binDir() string { return layout.Layout{}.StateDir() + "/bin" }

// stagingDir outlasts a failure, so that the next run need not send the same files.
func stagingDir() string { return layout.Layout{}.StateDir() + "/bundle" }

// Slipway gives the host this binary, or the bundle's for another platform, and returns its path there.
// The name holds the checksum, so that operators with different builds do not replace each other's.
func (p *Provisioner) Slipway(ctx context.Context, conn *remote.Conn) (string, error) {
	if path, done := p.placed.Load(conn); done {
		return path.(string), nil
	}
	file, err := p.slipwayFor(conn.OS, conn.Arch)
	if err != nil {
		return "", err
	}
	file.Path = binDir() + "/slipway-" + file.SHA256[:12]
	sent, err := conn.Upload(ctx, file)
	if sent {
		_, err = conn.Output(ctx, "find", binDir(), "-type", "f", "-mtime", "+7", "-delete")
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

// Install runs `slipway install` on the host, and passes its JSON events on.
func (p *Provisioner) Install(ctx context.Context, conn *remote.Conn, want Want, events io.Writer) error {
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
	if err := p.run(ctx, conn, want, remote.Command{Args: []string{"--bundle", stagingDir()}, Stdout: events}); err != nil {
		return err
	}
	_, err = conn.Output(ctx, "rm", "-rf", stagingDir())
	return err
}

// Plan says what Install would change. Of the bundle it sends only the manifest.
func (p *Provisioner) Plan(ctx context.Context, conn *remote.Conn, want Want) (install.Result, error) {
	if p.bundle == nil {
		return install.Result{}, errors.New("there is no bundle to install from")
	}
	manifest, err := p.bundle.Encode()
	if err != nil {
		return install.Result{}, err
	}
	var output bytes.Buffer
	failed := p.run(ctx, conn, want, remote.Command{Args: []string{"--bundle", "-", "--dry-run"}, Stdin: bytes.NewReader(manifest), Stdout: &output})
	var found finding.List
	for line := range bytes.Lines(output.Bytes()) {
		var event struct {
			Finding *finding.Finding
			Result  *install.Result
		}
		switch {
		case json.Unmarshal(line, &event) != nil: // a line from the login shell
		case event.Finding != nil:
			found = append(found, *event.Finding)
		case event.Result != nil && failed == nil:
			return *event.Result, nil
		}
	}
	if err := found.Err(); err != nil {
		return install.Result{}, err
	} else if failed != nil {
		return install.Result{}, failed
	}
	return install.Result{}, fmt.Errorf("slipway install printed no result: %q", output.String())
}

// run completes the arguments of the command.
func (p *Provisioner) run(ctx context.Context, conn *remote.Conn, want Want, command remote.Command) error {
	slipway, err := p.Slipway(ctx, conn)
	if err != nil {
		return err
	}
	command.Args = append([]string{
		slipway, "install", "--output=json", "--only=" + strings.Join(want.Parts, ","),
		fmt.Sprint("--control-plane=", want.ControlPlane), fmt.Sprint("--ipv6=", want.IPv6),
	}, command.Args...)
	return conn.Run(ctx, command)
}
