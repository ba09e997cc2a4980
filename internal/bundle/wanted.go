package bundle

import (
	"slices"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// The components that are not static pods of the control plane.
const (
	kubeProxy = config.KubeProxyImage
	coreDNS   = config.CoreDNSImage
	pause     = config.PauseImage
	haproxy   = "haproxy"
	etcdPatch = "etcd-patch"
	flannel   = string(config.Flannel)
)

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
	images := imagesOf(own, nil)
	for _, kubeadm := range PackagedVersions() {
		other, err := release.For(release.Keys{ControlPlane: version, Kubeadm: kubeadm})
		if err != nil {
			return nil, err
		}
		for i, image := range imagesOf(other, nil) {
			if wanted := &images[i]; image.name != wanted.name && !slices.Contains(wanted.otherTags, image.name) {
				wanted.otherTags = append(wanted.otherTags, image.name)
			}
		}
	}
	return images, nil
}

func imagesOf(r release.Release, tags release.BundledTags) []wantedImage {
	spec := config.Spec{Release: r, Facts: config.Facts{BundledTags: tags}, Cluster: config.ClusterConfiguration{ImageRepository: config.DefaultImageRepository}}
	var images []wantedImage
	for _, component := range []string{layout.APIServer, layout.ControllerManager, layout.Scheduler, kubeProxy, coreDNS, pause, layout.Etcd} {
		images = append(images, wantedImage{component: component, name: spec.Image(component)})
	}
	return images
}

// EtcdImage is that of an etcd release.
func EtcdImage(version string) string {
	return config.DefaultImageRepository + "/" + layout.Etcd + ":" + version + "-0"
}

// HasImage reports whether the bundle has an image of that name.
func (m Manifest) HasImage(name string) bool {
	return slices.ContainsFunc(m.Files, func(file File) bool { return slices.Contains(file.Images, name) })
}
