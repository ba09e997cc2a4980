package install

import (
	"context"
	"maps"

	"slipway/internal/host"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// planTags records the tags of the bundle's images where slipway would not arrive at them by itself, so that manifests name what was imported.
func (i *installer) planTags(context.Context, plan.View) ([]plan.Change, error) {
	bundled := i.bundle.Tags()
	if len(bundled) == 0 {
		return nil, nil
	}
	r, err := release.For(release.Keys{Kubeadm: i.bundle.KubernetesVersion})
	if err != nil {
		return nil, err
	}
	path := i.root + host.Layout().BundledTags()
	recorded, err := host.ReadBundledTags(path)
	if err != nil {
		return nil, err
	}
	if now, assumed := r.Tags(recorded); !assumed && now == bundled[r.Kubeadm()] {
		return nil, nil
	}
	all := release.BundledTags{}
	maps.Copy(all, recorded)
	maps.Copy(all, bundled)
	content, err := host.EncodeBundledTags(all)
	return []plan.Change{plan.File{Path: path, Content: content, Mode: 0o644, DirMode: 0o700}}, err
}
