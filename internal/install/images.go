package install

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/finding"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

// runtimePatience covers containerd's CRI side, which starts after its socket and learns of an import by an event.
const runtimePatience = 30 * time.Second

// imageFiles are those that this host needs.
func (i *installer) imageFiles() []bundle.File {
	return slices.DeleteFunc(slices.Clone(i.bundle.Files), func(file bundle.File) bool {
		if i.EtcdHost {
			return !file.ForEtcdHost()
		}
		return len(file.Images) == 0 || file.ControlPlaneOnly() && !i.ControlPlane
	})
}

// runtimeComes reports a dry run in which the runtime that would be installed or started may not be there to ask.
func (i *installer) runtimeComes(v plan.View) bool {
	return i.DryRun && i.includes(Runtime) && (i.owns(v, containerd) || i.result.Runtime.Restarts)
}

func (i *installer) imageStep(file bundle.File) plan.Step {
	return plan.Step{
		Name: Images + "/" + strings.TrimSuffix(path.Base(file.Path), ".tar"), After: []string{Runtime},
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) { return i.planImage(ctx, v, file) },
	}
}

func (i *installer) planImage(ctx context.Context, v plan.View, file bundle.File) ([]plan.Change, error) {
	comes := i.runtimeComes(v)
	var held bool
	ask := func(ctx context.Context) (err error) {
		held, err = i.hasImages(ctx, file)
		return err
	}
	err := ask(ctx)
	if err != nil && !comes && isUsualSocket(i.CRISocket) && unitIsActive(ctx, containerd) {
		err = wait.Until(ctx, runtimePatience, ask)
	}
	switch {
	case held:
		return nil, nil
	case comes:
	case err != nil:
		return nil, finding.Errorf(installFinding, "no container runtime answers, so no image can be imported").Quoting(err.Error()).
			Next("start the host's runtime and see that its CRI plugin is not disabled, or install the %s part first", Runtime)
	default:
		if err := i.checkImporter(ctx, file); err != nil {
			return nil, err
		}
	}
	i.record(&i.result.Uses, file.Path)
	return []plan.Change{plan.Action{Name: "import " + file.Images[0], Do: func(ctx context.Context) error { return i.importImage(ctx, file) }}}, nil
}

func (i *installer) checkImporter(ctx context.Context, file bundle.File) error {
	program, err := i.runtime.Importer(ctx)
	switch {
	case err != nil:
		return imageFailure("import "+file.Images[0], err)
	case program == "":
		return finding.Errorf(installFinding, "the runtime lacks %s, and slipway knows no way to import into it", file.Images[0]).
			Next("load the bundle's %s with the runtime's own tool", file.Path)
	case i.find(program) == "":
		return noImporter(program, file)
	}
	return nil
}

func noImporter(program string, file bundle.File) error {
	return finding.Errorf(installFinding, "the runtime lacks %s, and there is no %s to import it with", file.Images[0], program).
		Next("install the package that has %s, and run the same command again", program)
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
	if err = i.runtime.Import(ctx, archive); err == nil {
		err = i.awaitImages(ctx, file)
	}
	return imageFailure("import "+file.Images[0], err)
}

// anyImage matches whatever has that name.
func anyImage(name string) bundle.File { return bundle.File{Images: []string{name}} }

// hasImages reports whether each of the file's names leads to its image.
func (i *installer) hasImages(ctx context.Context, file bundle.File) (bool, error) {
	for _, name := range file.Images {
		if id, err := i.runtime.ImageID(ctx, name); !file.IsImage(id) {
			return false, err
		}
	}
	return true, nil
}

// awaitImages waits for the CRI side, which the kubelet asks.
func (i *installer) awaitImages(ctx context.Context, file bundle.File) error {
	return wait.Until(ctx, runtimePatience, func(ctx context.Context) error {
		held, err := i.hasImages(ctx, file)
		if err == nil && !held {
			err = errors.New("the kubelet's runtime does not list it")
		}
		return err
	})
}

func imageFailure(what string, cause error) error {
	if cause == nil || errors.Is(cause, context.Canceled) {
		return cause
	}
	return finding.Errorf(installFinding, "cannot %s", what).Quoting(cause.Error()).
		Next("see the runtime's log, such as `journalctl -u containerd`, and the room on its disk; then run the same command again")
}
