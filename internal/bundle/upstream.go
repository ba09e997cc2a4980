package bundle

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
)

func upstreamParts(ctx context.Context, c *cache, options Options, images []wantedImage, pinned *pins) ([]part, error) {
	parts, err := fixedParts(c, options, images)
	if err != nil {
		return nil, err
	}
	balancer, err := balancerPart(ctx, c, options, pinned)
	return append(parts, balancer), err
}

// fixedParts are those whose address decides their content. Listing them takes no network.
func fixedParts(c *cache, options Options, images []wantedImage) ([]part, error) {
	if known := []string{"amd64", "arm64", "ppc64le", "s390x"}; !slices.Contains(known, options.Arch) {
		return nil, finding.Errorf("", "Kubernetes has no Linux release for the architecture %q", options.Arch).
			Next("use one of %s", strings.Join(known, ", "))
	}
	releases, err := releaseServer(c, options)
	if err != nil {
		return nil, err
	}
	parts, err := upstreamRuntime(c, options)
	if err != nil {
		return nil, err
	}
	for _, binary := range NodePrograms() {
		parts = append(parts, binaryPart(binary, releases.program(binary, options.Version, options.Arch)))
	}
	mirrors, err := mirrorsOf(options)
	if err != nil {
		return nil, err
	}
	images = slices.Concat(images, options.etcdPatchImages())
	// A mirror that was filled for Kubernetes may lack flannel, so there it must be asked for.
	if options.withFlannel() && (options.PodNetwork != "" || !mirrors.mayLack(config.DefaultFlannelImage)) {
		images = append(images, wantedImage{component: flannel, name: config.DefaultFlannelImage})
	}
	for _, image := range images {
		pulled, err := newPulledImage(c, options, mirrors, image)
		if err != nil {
			return nil, err
		}
		parts = append(parts, pulled.part())
	}
	return parts, nil
}

// balancerPart is HAProxy's image, the only one whose tag moves. A lock says which build is wanted.
func balancerPart(ctx context.Context, c *cache, options Options, pinned *pins) (part, error) {
	mirrors, err := mirrorsOf(options)
	if err != nil {
		return part{}, err
	}
	pulled, err := newPulledImage(c, options, mirrors, wantedImage{component: haproxy, name: config.DefaultBalancerImage})
	if err != nil {
		return part{}, err
	}
	if pinned != nil {
		file, _ := pinned.file(imagePath(haproxy))
		return pulled.build(file.Digest), nil
	}
	return pulled.latestBuild(ctx, options.Refresh)
}
