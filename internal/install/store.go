package install

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"

	"slipway/internal/cri"
	runtimeconfig "slipway/internal/node/containerd"
	"slipway/internal/userfile"
)

// imageStore is the host's runtime, as far as images go.
type imageStore interface {
	Status(context.Context) (cri.Status, error)
	// ImageID is "" for an image that is not there.
	ImageID(ctx context.Context, name string) (string, error)
	Containers(context.Context) ([]cri.Container, error)
	// Importer is the program that Import runs. It is "" for a runtime that slipway does not know.
	Importer(context.Context) (string, error)
	Import(ctx context.Context, archive io.Reader) error

	// The rest is containerd's alone.
	Daemon(context.Context) runtimeconfig.Daemon
	Tag(ctx context.Context, name, another string) error
	// Labels has the labels of every image, by its full name.
	Labels(context.Context) (map[string]labels, error)
	// Label removes those whose value is empty.
	Label(ctx context.Context, name string, set labels) error
}

type labels map[string]string

// hostRuntime reads through CRI, and changes through ctr: CRI has no call to import, name or pin an image.
type hostRuntime struct {
	find   func(program string) string
	socket string
}

const ctr = "ctr"

// importers has the program that loads an archive into each runtime, by the name that the runtime gives itself.
// podman shares CRI-O's store.
var importers = map[string]string{cri.Containerd: ctr, "cri-o": "podman", "docker": "docker"}

func overCRI[T any](h hostRuntime, ask func(*cri.Runtime) (T, error)) (answer T, err error) {
	err = cri.With(h.socket, func(runtime *cri.Runtime) error {
		answer, err = ask(runtime)
		return err
	})
	return answer, err
}

func (hostRuntime) Daemon(ctx context.Context) runtimeconfig.Daemon {
	return runtimeconfig.FindDaemon(ctx)
}

func (h hostRuntime) Importer(ctx context.Context) (string, error) {
	status, err := overCRI(h, func(r *cri.Runtime) (cri.Status, error) { return r.Status(ctx) })
	return importers[status.Name], err
}

func (h hostRuntime) Status(ctx context.Context) (cri.Status, error) {
	status, err := overCRI(h, func(r *cri.Runtime) (cri.Status, error) { return r.Status(ctx) })
	if status.Name == cri.Containerd && status.PauseImage == "" {
		status.PauseImage = h.configuredPause(ctx)
	}
	return status, err
}

// configuredPause asks containerd 2 to read the config that it runs with, since its status leaves the image out.
func (h hostRuntime) configuredPause(ctx context.Context) string {
	daemon := h.Daemon(ctx)
	text, _ := userfile.Read(daemon.Config) // containerd runs without one
	dump, _ := daemon.Dump(ctx, text)       // the image then stays unknown
	return pauseIn(dump)
}

var (
	oldPause = regexp.MustCompile(`(?m)^\s*sandbox_image = ['"](.+)['"]$`)
	newPause = regexp.MustCompile(`(?m)^\s*sandbox = ['"](.+)['"]$`)
)

func group(pattern *regexp.Regexp, text []byte) string {
	if found := pattern.FindSubmatch(text); found != nil {
		return string(found[1])
	}
	return ""
}

// pauseIn prefers the old key: where a dump still has it, the new one shows only its default.
func pauseIn(dump []byte) string { return cmp.Or(group(oldPause, dump), group(newPause, dump)) }

func (h hostRuntime) ImageID(ctx context.Context, name string) (string, error) {
	return overCRI(h, func(r *cri.Runtime) (string, error) { return r.ImageID(ctx, name) })
}

func (h hostRuntime) Containers(ctx context.Context) ([]cri.Container, error) {
	return overCRI(h, func(r *cri.Runtime) ([]cri.Container, error) { return r.Containers(ctx, "") })
}

func (h hostRuntime) run(ctx context.Context, input io.Reader, program string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, h.find(program), args...)
	cmd.Stdin, cmd.Stderr = input, &complaint
	output, err := cmd.Output()
	if err != nil {
		err = cmp.Or(ctx.Err(), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(complaint.Bytes())))
	}
	return string(output), err
}

func (h hostRuntime) ctr(ctx context.Context, input io.Reader, args ...string) (string, error) {
	common := []string{"--address=" + strings.TrimPrefix(h.socket, "unix://"), "--namespace=k8s.io", "images"}
	return h.run(ctx, input, ctr, append(common, args...)...)
}

func (h hostRuntime) Import(ctx context.Context, archive io.Reader) error {
	program, err := h.Importer(ctx)
	if err != nil {
		return err
	}
	if program == ctr {
		return h.importWithCtr(ctx, archive)
	}
	_, err = h.run(ctx, archive, program, "load")
	return err
}

// importWithCtr has the layers flushed. containerd would record them as whole while a power cut can still empty their files.
func (h hostRuntime) importWithCtr(ctx context.Context, archive io.Reader) error {
	// ctr does not read the config, and would unpack for overlayfs.
	snapshotter, err := overCRI(h, func(r *cri.Runtime) (string, error) { return r.Snapshotter(ctx) })
	if err != nil {
		return err
	}
	if help, _ := h.ctr(ctx, nil, "import", "--help"); strings.Contains(help, "--sync-fs") {
		_, err := h.ctr(ctx, archive, "import", "--snapshotter="+snapshotter, "--local", "--sync-fs", "-")
		return err
	}
	_, err = h.ctr(ctx, archive, "import", "--snapshotter="+snapshotter, "-")
	_ = exec.CommandContext(ctx, "sync", "-f", "/var/lib/containerd").Run() // the next best, where the folder is the usual one
	return err
}

func (h hostRuntime) Tag(ctx context.Context, name, another string) error {
	_, err := h.ctr(ctx, nil, "tag", "--force", name, another)
	return err
}

func (h hostRuntime) Label(ctx context.Context, name string, set labels) error {
	args := []string{"label", name}
	for key, value := range set {
		args = append(args, key+"="+value)
	}
	_, err := h.ctr(ctx, nil, args...)
	return err
}

func (h hostRuntime) Labels(ctx context.Context) (map[string]labels, error) {
	table, err := h.ctr(ctx, nil, "list")
	return parseLabels(table), err
}

// parseLabels reads ctr's table: a heading, then rows that start with the name and end with KEY=VALUE,KEY=VALUE.
func parseLabels(table string) map[string]labels {
	images := map[string]labels{}
	_, rows, _ := strings.Cut(table, "\n")
	for row := range strings.Lines(rows) {
		name, rest, _ := strings.Cut(row, " ")
		images[name] = labels{}
		for word := range strings.FieldsSeq(strings.ReplaceAll(rest, ",", " ")) {
			if key, value, isLabel := strings.Cut(word, "="); isLabel {
				images[name][key] = value
			}
		}
	}
	return images
}
