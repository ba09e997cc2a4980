package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// planDrift owes a restart to each component that does not run what its files say, and notes all that will restart.
func (a *pass) planDrift(ctx context.Context, v plan.View) ([]plan.Change, error) {
	coming, err := a.rollout.Restarts(v)
	if err != nil {
		return nil, err
	}
	var changes []plan.Change
	for _, component := range a.rollout.Components() {
		if slices.Contains(coming, component) {
			a.willRestart(component)
			continue
		}
		if v.Wrote(a.wanted.Layout.Manifest(component)) { // an interrupted run has begun its restart
			continue
		}
		drift := a.runsItsManifest(ctx, v, component)
		for _, l := range a.listeners(v, component) {
			// A new certificate is picked up without a restart, and a port that is closed is the wait's business.
			if _, err := l.Served(ctx, ""); drift == nil && err == nil && !v.Wrote(l.File) && l.ServesItsFile(ctx) != nil {
				drift = errors.New("it does not serve " + l.File)
			}
		}
		if drift != nil {
			a.willRestart(component)
			v.InPreview().Notef("%s differs from its files: %v", component, drift)
			changes = append(changes, plan.Action{Owes: []string{component}})
		}
	}
	return changes, nil
}

func (a *pass) listeners(v plan.View, component string) []creds.Listener {
	return creds.Inventory{Layout: a.wanted.Layout, Cluster: a.wanted.Cluster}.Listeners(v, component)
}

// runsItsManifest compares a component's process with its manifest, as far as the runtime discloses it.
func (a *pass) runsItsManifest(ctx context.Context, v plan.View, component string) error {
	pod := node.Manifest(v, a.wanted.Layout, component)
	seen, err := staticpod.Look(ctx, a.wanted, component)
	if err != nil || pod == nil {
		return err
	}
	at := slices.IndexFunc(seen.Containers, func(c cri.Container) bool { return c.State == cri.Running })
	if at < 0 {
		return errors.New("it is not running")
	}
	var running []string
	err = cri.With(a.wanted.Node.CRISocket, func(runtime *cri.Runtime) (err error) {
		running, err = runtime.Command(ctx, seen.Containers[at].ID)
		return err
	})
	if err != nil || running == nil {
		return err
	}
	container := render.MainContainer(pod)
	return sameFlags(running, slices.Concat(container.Command, container.Args))
}

// sameFlags takes a flag whose value the kubelet fills in from a variable on trust.
func sameFlags(running, written []string) error {
	name := func(word string) string { name, _, _ := strings.Cut(word, "="); return name }
	missing := func(words, from []string) []string {
		return slices.DeleteFunc(slices.Clone(words), func(word string) bool {
			return !strings.HasPrefix(word, "--") || slices.Contains(from, word) ||
				slices.ContainsFunc(written, func(other string) bool { return name(other) == name(word) && strings.Contains(other, "$") })
		})
	}
	var differences []string
	if extra := missing(running, written); len(extra) > 0 {
		differences = append(differences, "with "+strings.Join(extra, " "))
	}
	if lacking := missing(written, running); len(lacking) > 0 {
		differences = append(differences, "without "+strings.Join(lacking, " "))
	}
	if differences == nil {
		return nil
	}
	return fmt.Errorf("it runs %s", strings.Join(differences, " and "))
}

// waitServed checks the result against the processes themselves.
func (a *pass) waitServed(ctx context.Context, v plan.View) error {
	for _, component := range a.rollout.Components() {
		if err := wait.Until(ctx, creds.ReloadPatience, func(ctx context.Context) error { return a.runsItsManifest(ctx, v, component) }); err != nil {
			return finding.Errorf("NotServed", "%s does not run as its manifest says", component).Quoting(err.Error()).
				Next("look for a second file in %s that declares this pod, such as a backup copy, and move it away", a.wanted.Layout.ManifestsDir())
		}
		for _, l := range a.listeners(v, component) {
			if err := l.Await(ctx, component); err != nil {
				return err
			}
			if v.Wrote(l.File) {
				v.Notef("%s serves %s at %s", component, l.File, l.Address)
			}
		}
	}
	return nil
}
