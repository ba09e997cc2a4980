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
	"slipway/internal/host"
	runtimeconfig "slipway/internal/node/containerd"
	"slipway/internal/userfile"
)

// imageStore is the host's runtime, as far as images go.
type imageStore interface {
	Status(context.Context) (cri.Status, error)
	// ImageID is "" for an image that is not there.
	ImageID(ctx context.Context, name string) (string, error)
	Containers(context.Context) ([]cri.Container, error)

	// The rest is containerd's alone.
	Import(ctx context.Context, archive io.Reader) error
	Tag(ctx context.Context, name, another string) error
	// Labels has the labels of every image, by its full name.
	Labels(context.Context) (map[string]labels, error)
	// Label removes those whose value is empty.
	Label(ctx context.Context, name string, set labels) error
}

type labels map[string]string

// hostRuntime reads through CRI, and changes through ctr: CRI has no call to import, name or pin an image.
type hostRuntime struct{ find func(program string) string }

// overCRI looks for the socket each time, as the runtime may be one that this run installs.
func overCRI[T any](ask func(*cri.Runtime) (T, error)) (none T, err error) {
	socket, err := cri.Detect(host.Layout())
	if err != nil {
		return none, err
	}
	runtime, err := cri.Dial(socket)
	if err != nil {
		return none, err
	}
	defer runtime.Close()
	return ask(runtime)
}

func (h hostRuntime) Status(ctx context.Context) (cri.Status, error) {
	status, err := overCRI(func(r *cri.Runtime) (cri.Status, error) { return r.Status(ctx) })
	if status.Name == cri.Containerd && status.PauseImage == "" {
		status.PauseImage = h.configuredPause(ctx)
	}
	return status, err
}

// configuredPause asks containerd 2 to read the config that it runs with, since its status leaves the image out.
func (h hostRuntime) configuredPause(ctx context.Context) string {
	daemon := runtimeconfig.FindDaemon(ctx)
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

func (hostRuntime) ImageID(ctx context.Context, name string) (string, error) {
	return overCRI(func(r *cri.Runtime) (string, error) { return r.ImageID(ctx, name) })
}

func (hostRuntime) Containers(ctx context.Context) ([]cri.Container, error) {
	return overCRI(func(r *cri.Runtime) ([]cri.Container, error) { return r.Containers(ctx, "") })
}

func (h hostRuntime) ctr(ctx context.Context, input io.Reader, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, h.find("ctr"), append([]string{"--namespace=k8s.io", "images"}, args...)...)
	cmd.Stdin, cmd.Stderr = input, &complaint
	output, err := cmd.Output()
	if err != nil {
		err = cmp.Or(ctx.Err(), fmt.Errorf("ctr images %s: %w: %s", args[0], err, bytes.TrimSpace(complaint.Bytes())))
	}
	return string(output), err
}

// Import has the layers flushed. containerd would record them as whole while a power cut can still empty their files.
func (h hostRuntime) Import(ctx context.Context, archive io.Reader) error {
	if help, _ := h.ctr(ctx, nil, "import", "--help"); strings.Contains(help, "--sync-fs") {
		_, err := h.ctr(ctx, archive, "import", "--local", "--sync-fs", "-")
		return err
	}
	_, err := h.ctr(ctx, archive, "import", "-")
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
