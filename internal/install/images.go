package install

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/plan"
)

// runtimePatience covers containerd's CRI side, which starts after its socket and learns of an import by an event.
const runtimePatience = 30 * time.Second

func (i *installer) imageStep(file bundle.File) plan.Step {
	return plan.Step{
		Name: Images + "/" + strings.TrimSuffix(path.Base(file.Path), ".tar"), After: []string{Runtime},
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) { return i.planImage(ctx, v, file) },
	}
}

func (i *installer) planImage(ctx context.Context, v plan.View, file bundle.File) ([]plan.Change, error) {
	// In a dry run, the runtime that would be installed or started is not there to ask.
	comes := i.DryRun && i.owns(v, containerd) && (len(i.Parts) == 0 || slices.Contains(i.Parts, Runtime))
	var held bool
	ask := func(ctx context.Context) (err error) {
		held, err = hasImages(ctx, file.Images)
		return err
	}
	err := ask(ctx)
	if err != nil && !comes && unitState(ctx, containerd, "ActiveState") == "active" {
		err = kube.Until(ctx, runtimePatience, ask)
	}
	switch {
	case held:
		return nil, nil
	case comes:
	case err != nil:
		return nil, finding.Errorf(installFinding, "no container runtime answers, so no image can be imported").Quoting(err.Error()).
			Next("start the host's runtime and see that its CRI plugin is not disabled, or install the %s part first", Runtime)
	case i.find("ctr") == "":
		return nil, finding.Errorf(installFinding, "the runtime lacks %s, and there is no ctr to import it with", file.Images[0]).
			Next("load the bundle's %s with the runtime's own tool", file.Path)
	}
	i.record(&i.result.Uses, file.Path)
	return []plan.Change{plan.Action{Name: "import " + file.Images[0], Do: func(ctx context.Context) error { return i.importImage(ctx, file) }}}, nil
}

func (i *installer) importImage(ctx context.Context, file bundle.File) error {
	// Checked first, as containerd keeps what it has read.
	if err := i.bundle.Copy(ctx, io.Discard, file); err != nil {
		return err
	}
	archive, err := i.bundle.Read(file)
	if err != nil {
		return err
	}
	defer archive.Close()
	cmd := exec.CommandContext(ctx, i.find("ctr"), "--namespace=k8s.io", "images", "import", "-")
	cmd.Stdin = archive
	output, err := cmd.CombinedOutput()
	if err == nil {
		err = kube.Until(ctx, runtimePatience, func(ctx context.Context) error {
			held, err := hasImages(ctx, file.Images)
			if err == nil && !held {
				err = errors.New("the kubelet's runtime does not list it")
			}
			return err
		})
	}
	if err != nil && ctx.Err() == nil {
		return finding.Errorf(installFinding, "cannot import %s: %v", file.Images[0], err).Quoting(strings.TrimSpace(string(output))).
			Next("see `journalctl -u containerd` and the room in /var/lib/containerd, then run the same command again")
	}
	return ctx.Err()
}

func hasImages(ctx context.Context, names []string) (bool, error) {
	socket, err := cri.Detect(host.Layout())
	if err != nil {
		return false, err
	}
	runtime, err := cri.Dial(socket)
	if err != nil {
		return false, err
	}
	defer runtime.Close()
	for _, name := range names {
		if held, err := runtime.HasImage(ctx, name); !held {
			return false, err
		}
	}
	return true, nil
}
