package bundle

import (
	"github.com/google/go-containerregistry/pkg/name"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// nameIn is the name under which a cluster with this imageRepository asks for an image.
func nameIn(repository, image string) string {
	if image == "" {
		return ""
	}
	return config.ClusterConfiguration{ImageRepository: repository}.Mirrored(image)
}

// checkImageRepository wants the registry spelled out, because containerd stores names in full.
func checkImageRepository(options Options) error {
	if options.ImageRepository == "" {
		return nil
	}
	if options.Source != Upstream {
		return finding.Errorf("", "--image-repository applies only to the %s source, not to %s", Upstream, options.Source).
			Next("drop it, or use --source %s", Upstream)
	}
	if _, err := name.NewRepository(options.ImageRepository+"/"+pause, name.StrictValidation); err != nil {
		return finding.Errorf("", "--image-repository is not a registry's HOST[:PORT][/PATH]").
			Next("give the cluster's imageRepository, such as registry.example.com/kubernetes, or docker.io/NAME for one on Docker Hub")
	}
	return nil
}

// NamesImagesFor reports whether the bundle's images have the names that a cluster with this imageRepository asks for.
func (m Manifest) NamesImagesFor(repository string) bool {
	switch m.ImageRepository {
	case repository, "docker.io/" + repository:
		return true
	}
	return repository == "" || repository == config.DefaultImageRepository
}
