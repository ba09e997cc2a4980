package agent

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/edits"
	"slipway/internal/node/files"
	"slipway/internal/plan"
)

// Description is a running cluster's config as one control plane has it, hand edits included.
type Description struct {
	Cluster config.ClusterConfiguration `json:"cluster"`
	// Files are those that the components' flags name, the node's patches, and patches that keep its hand edits.
	Files files.Set `json:"files"`
	// Credentials are the paths of the keys and certificates that the flags name. They stay on the host.
	Credentials []string `json:"credentials,omitempty"`
	PatchesDir  string   `json:"patchesDir"`
}

// Describe asks a control plane for a Description.
type Describe struct{ Stored config.Stored }

func (t Describe) answer(ctx context.Context, e env) (d Description, err error) {
	local, spec, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return d, err
	}
	edited, err := edits.Describe(plan.Disk(), local.State, spec, spec)
	if err != nil {
		return d, err
	}
	own, _ := spec.OwnDocuments()
	d = Description{Cluster: own, PatchesDir: cmp.Or(local.State.PatchesDir, files.DefaultPatchesDir)}
	d.addNamed(files.Named(plan.Disk(), spec))
	for _, patch := range local.State.Patches {
		if path.Base(patch.Name) != files.PoolPatch { // that one is a pool's
			d.Files = append(d.Files, files.File{Path: patch.Name, Content: patch.Data})
		}
	}
	for _, file := range node.RenderedFiles(spec.Layout) {
		for _, name := range slices.Sorted(maps.Keys(edited[file].WholePatches)) {
			kept := path.Join(d.PatchesDir, name)
			for d.Files.Has(kept) { // an earlier edit was kept under that name, and this one must apply after it
				kept = laterPatch(kept)
			}
			d.Files = append(d.Files, files.File{Path: kept, Content: []byte(edited[file].WholePatches[name])})
		}
	}
	keep := func(component string, into *config.ControlPlaneComponent) {
		extras := edited[spec.Layout.Manifest(component)].Extras
		into.ExtraArgs = config.ArgsOver(extras.ExtraArgs, into.ExtraArgs)
		into.ExtraVolumes = append(slices.DeleteFunc(into.ExtraVolumes, func(volume config.HostPathMount) bool {
			return slices.ContainsFunc(extras.ExtraVolumes, func(other config.HostPathMount) bool { return other.Name == volume.Name })
		}), extras.ExtraVolumes...)
	}
	keep(layout.APIServer, &d.Cluster.APIServer.ControlPlaneComponent)
	keep(layout.ControllerManager, &d.Cluster.ControllerManager)
	keep(layout.Scheduler, &d.Cluster.Scheduler)
	if etcd := d.Cluster.Etcd.Local; etcd != nil {
		etcd.ExtraArgs = config.ArgsOver(edited[spec.Layout.Manifest(layout.Etcd)].Extras.ExtraArgs, etcd.ExtraArgs)
	}
	return d, nil
}

func (d *Description) addNamed(named files.Set) {
	for _, file := range named {
		if isCredential(file, named) {
			d.Credentials = append(d.Credentials, file.Path)
			continue
		}
		if info, err := os.Stat(file.Path); err == nil {
			file.Mode = info.Mode().Perm()
		}
		d.Files = append(d.Files, file)
	}
}

// laterPatch gives a name that sorts after a patch's, with the same target and type.
func laterPatch(file string) string {
	dir, name := path.Split(file)
	end := strings.IndexAny(name, "+.")
	return dir + name[:end] + "_" + name[end:]
}
