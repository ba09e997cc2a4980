package apply

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/containerd"
	"slipway/internal/node/files"
	"slipway/internal/node/staticpod"
	"slipway/internal/patch"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const stepFiles = "files"

// read gives the node's files as they will be.
func (c *change) read(v plan.View) func(string) ([]byte, error) {
	if c.Files == nil {
		return v.ReadFile
	}
	return c.Files.Over(v.ReadFile)
}

// patchesIn reads the folder that the file names. The node remembers its patches, so their folder may have gone.
func (c *change) patchesIn(v plan.View, dir string) ([]patch.File, error) {
	l, state := c.local.Facts.Layout, c.local.State
	set := *cmp.Or(c.Files, new(files.Set))
	touched, err := set.Touches(v, l, dir)
	switch {
	case err != nil:
		return nil, err
	case !touched && dir == state.PatchesDir && !host.Exists(dir):
		return state.Patches, nil
	case c.Files == nil:
		return node.ReadPatches(dir)
	}
	return set.Patches(v, l, dir)
}

// checkFiles finds, before anything restarts, a file that would stop a component.
func (c *change) checkFiles(v plan.View) finding.List {
	found := check.FlagFiles(c.wanted, c.read(v), func(file string) bool {
		return file == config.AuditPolicyFile || file == config.EncryptionFile(c.wanted.Cluster.CertificatesDir)
	})
	for i := 0; i < len(found) && c.Files != nil; i++ {
		found[i].SetBy = cmp.Or(c.Files.PlaceOf(found[i].SetBy), found[i].SetBy)
	}
	return found
}

// refuseKeys keeps an encryption config from being replaced by one that cannot read the cluster's data.
func (c *change) refuseKeys(v plan.View) finding.List {
	file := staticpod.EncryptionFileOf(node.Manifest(v, c.wanted.Layout, layout.APIServer))
	if file == "" || c.Files == nil {
		return nil
	}
	old, _ := v.ReadFile(file) // checkFiles has reported one that is missing
	next, _ := c.read(v)(file)
	if err := encryption.CheckChange(old, next, slices.ContainsFunc(c.otherNodes(), render.IsControlPlane)); err != nil {
		return finding.List{finding.Errorf(staticpod.CannotChange, "%s cannot change in this way", file).Quoting(err.Error()).At(c.Files.PlaceOf(file)).
			Next("change a key in three applies: add the new one last; move it first; rewrite the objects, and then remove the old one")}
	}
	return nil
}

func (a *pass) planFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	if a.Files == nil {
		return nil, nil
	}
	return a.Files.PlanWrites(v, a.wanted)
}

func (a *pass) planOldFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	if a.Files == nil {
		return nil, nil
	}
	return a.Files.PlanRemovals(v, a.wanted)
}

func (c *change) planFilesRecord(_ context.Context, v plan.View) ([]plan.Change, error) {
	if c.Files == nil {
		return nil, nil
	}
	return c.Files.PlanRecord(v, c.wanted.Layout)
}

func (a *pass) planRegistries(ctx context.Context, v plan.View) ([]plan.Change, error) {
	placed, err := files.Listed(v, a.wanted.Layout)
	if err != nil {
		return nil, err
	}
	if a.Files != nil { // the record is written only at the end
		placed = nil
		for _, file := range *a.Files {
			placed = append(placed, file.Path)
		}
	}
	changes, err := containerd.PlanRegistries(ctx, v, a.wanted, placed)
	if slices.ContainsFunc(changes, func(change plan.Change) bool { _, restarts := change.(plan.Action); return restarts }) {
		a.willRestart(containerd.Owed)
	}
	return changes, err
}
