// Package provision brings slipway and a bundle's content to hosts, sending only what each lacks.
package provision

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/install"
	"slipway/internal/layout"
	"slipway/internal/remote"
)

// Conn is a host that is logged in to.
type Conn interface {
	Platform() (system, arch string)
	Run(context.Context, remote.Command) error
	Upload(context.Context, remote.File) (sent bool, err error)
}

// Provisioner serves any number of hosts at once.
type Provisioner struct {
	// slipway is the program for Linux hosts of an architecture. It is zero if this machine has none.
	slipway func(arch string) (remote.File, error)
	packer  *packer
}

// ownPrograms are hashed once in a process.
var ownPrograms = programsAt(bundle.SlipwayFor)

// programsAt finds and hashes each architecture's program once. find gives "" for one that has none.
func programsAt(find func(arch string) (string, error)) func(arch string) (remote.File, error) {
	var mu sync.Mutex
	known := map[string]remote.File{}
	return func(arch string) (remote.File, error) {
		mu.Lock()
		defer mu.Unlock()
		if file, found := known[arch]; found {
			return file, nil
		}
		path, err := find(arch)
		if err != nil || path == "" {
			return remote.File{}, err
		}
		file, err := remote.LocalFile(path, "", 0o755)
		if err == nil {
			known[arch] = file
		}
		return file, err
	}
}

// New sends the program that is running, or to another platform the one that lies beside it.
func New() *Provisioner { return &Provisioner{slipway: ownPrograms, packer: newPacker()} }

// With is New for a caller that is not slipway, and names one for this machine's architecture.
func With(slipway string) *Provisioner {
	paths := map[string]string{runtime.GOARCH: slipway}
	find := func(arch string) (string, error) { return paths[arch], nil }
	return &Provisioner{slipway: programsAt(find), packer: newPacker()}
}

func binDir() string { return layout.Layout{}.ProgramsDir() + "/fleet" }

// formerBinDir is where earlier releases put the program, which cannot run there if /var is mounted noexec.
func formerBinDir() string { return layout.Layout{}.StateDir() + "/bin" }

// settleScript follows a new program. It gives slipway's folder the labels of the host's SELinux policy, if there is one.
// It deletes only programs that are a week old, since another operator's run may be using a newer one.
const settleScript = `if [ -e /sys/fs/selinux/enforce ]; then restorecon -R "$1" || true; fi
shift
for dir; do
	if [ -d "$dir" ]; then find "$dir" -type f -mtime +7 -delete || exit; fi
done`

// Slipway gives the host this machine's slipway for its platform, or else the bundle's, and returns its path there. from may be nil.
// The name holds the checksum, so that operators with different builds do not replace each other's.
func (p *Provisioner) Slipway(ctx context.Context, conn Conn, from *bundle.Bundle) (string, error) {
	file, err := p.slipwayFor(conn, from)
	if err != nil {
		return "", err
	}
	file.Path = binDir() + "/slipway-" + file.SHA256[:12]
	sent, err := conn.Upload(ctx, p.packer.pack(file, ""))
	if sent {
		own := path.Dir(layout.Layout{}.ProgramsDir())
		err = conn.Run(ctx, remote.Command{Args: []string{"sh", "-c", settleScript, "sh", own, binDir(), formerBinDir()}})
	}
	return file.Path, err
}

func (p *Provisioner) slipwayFor(conn Conn, from *bundle.Bundle) (remote.File, error) {
	system, arch := conn.Platform()
	own, err := p.slipway(arch)
	if err != nil || own.Open != nil {
		return own, err
	}
	if from != nil && from.Arch == arch {
		if file, held := from.Program(bundle.Slipway); held {
			return staged(from, file, 0o755), nil
		}
	}
	return remote.File{}, finding.Errorf("HostPlatform", "the host is %s/%s, and this slipway is for %s/%s", system, arch, runtime.GOOS, runtime.GOARCH).
		Quoting("no "+bundle.SlipwayName(arch)+" lies beside it, and the host has no bundle with a slipway for it").
		Next("unpack a release's archive and run the slipway in it, without moving it out; "+
			"or name a bundle from `slipway bundle create --arch %s --slipway FILE -o FILE.tar`", arch)
}

func staged(from *bundle.Bundle, file bundle.File, mode os.FileMode) remote.File {
	return remote.File{
		Path: agent.StagingDir() + "/" + file.Path, Mode: mode, Size: file.Size, SHA256: file.SHA256,
		Open: func() (io.ReadCloser, error) { return from.Read(file) },
	}
}

// Preview is the query that says what an install from the bundle would change.
func Preview(from *bundle.Bundle, want install.Want) (agent.PreviewInstall, error) {
	if from == nil {
		return agent.PreviewInstall{}, errors.New("there is no bundle to install from")
	}
	manifest, err := from.Encode()
	return agent.PreviewInstall{Want: want, Manifest: manifest}, err
}

// Install sends what the task needs of the bundle, and then the task.
func (p *Provisioner) Install(ctx context.Context, conn Conn, client agent.Client, from *bundle.Bundle, task agent.Install, listen agent.Listener) error {
	preview, err := Preview(from, task.Want)
	if err != nil {
		return err
	}
	planned, err := agent.Ask(ctx, client, preview, nil)
	if err != nil || len(planned.Changes) == 0 {
		return err
	}
	if _, err := conn.Upload(ctx, remote.Bytes(agent.StagingDir()+"/"+bundle.ManifestName, 0o600, preview.Manifest)); err != nil {
		return err
	}
	send := func(ctx context.Context, paths []string) error {
		for _, file := range from.Files {
			if !slices.Contains(paths, file.Path) {
				continue
			}
			if _, err := conn.Upload(ctx, p.packer.pack(staged(from, file, 0o600), client.Program)); err != nil {
				return err
			}
		}
		return nil
	}

	// On a bare host, the runtime is installed and started while the images are on their way.
	var ofRuntime install.Result
	if len(task.Parts) == 0 {
		preview.Parts = []string{install.Runtime}
		if ofRuntime, err = agent.Ask(ctx, client, preview, nil); err != nil {
			return err
		}
	}
	var group errgroup.Group
	if len(ofRuntime.Uses) > 0 {
		if err := send(ctx, ofRuntime.Uses); err != nil {
			return err
		}
		group.Go(func() error { return client.Do(ctx, agent.Install{Want: preview.Want}, listen) })
	}
	rest := slices.DeleteFunc(planned.Uses, func(path string) bool { return slices.Contains(ofRuntime.Uses, path) })
	group.Go(func() error { return send(ctx, rest) })
	if err := group.Wait(); err != nil {
		return err
	}
	if err := client.Do(ctx, task, listen); err != nil {
		return err
	}
	return conn.Run(ctx, remote.Command{Args: []string{"rm", "-rf", agent.StagingDir()}})
}
