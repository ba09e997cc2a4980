package bundle

import (
	"slices"

	"slipway/internal/layout"
	"slipway/internal/release"
)

const officialRegistry = "registry.k8s.io/"

// wantedImage is an image that a cluster runs.
type wantedImage struct {
	component, name string
	// otherTags are the names under which other kubeadm releases, or a runtime set up for them, ask for it.
	otherTags []string
}

func imagesFor(version string) ([]wantedImage, error) {
	own, err := release.For(release.Keys{ControlPlane: version, Kubeadm: version})
	if err != nil {
		return nil, err
	}
	images := imagesOf(own)
	for _, kubeadm := range packagedVersions() {
		other, err := release.For(release.Keys{ControlPlane: version, Kubeadm: kubeadm})
		if err != nil {
			return nil, err
		}
		for i, image := range imagesOf(other) {
			if wanted := &images[i]; image.name != wanted.name && !slices.Contains(wanted.otherTags, image.name) {
				wanted.otherTags = append(wanted.otherTags, image.name)
			}
		}
	}
	return images, nil
}

func imagesOf(r release.Release) []wantedImage {
	var images []wantedImage
	for _, component := range []string{layout.APIServer, layout.ControllerManager, layout.Scheduler, kubeProxy} {
		images = append(images, wantedImage{component: component, name: officialRegistry + component + ":" + r.Kubernetes()})
	}
	return append(images,
		wantedImage{component: coreDNS, name: officialRegistry + "coredns/coredns:" + r.CoreDNSTag()},
		wantedImage{component: pause, name: officialRegistry + "pause:" + r.PauseTag()},
		wantedImage{component: layout.Etcd, name: officialRegistry + "etcd:" + r.EtcdTag()},
	)
}
