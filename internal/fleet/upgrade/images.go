package upgrade

import (
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
)

// CheckImageNames warns of a bundle that is to be installed, and whose images the cluster would not use.
// It names the first host, since hosts share their bundles.
func (p *Planner) CheckImageNames() finding.List {
	repository := p.Cluster.ImageRepository
	for _, h := range p.fleet.Present() {
		supply := p.Supply(h)
		installed := h.Facts.Joined && h.Facts.Kubelet == supply.Version
		if supply.Bundle == nil || installed || supply.Bundle.NamesImagesFor(repository) {
			continue
		}
		unused := finding.Warnf("BundleImageNames", "the bundle's images are not named for the imageRepository %s, so the hosts will pull them from there", repository).
			At(supply.Place).
			Next("if the hosts cannot reach it, create the bundle with --image-repository %s", repository)
		return finding.List{survey.About(unused, h)}
	}
	return nil
}
