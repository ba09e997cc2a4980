package bundle

import (
	"context"
	"fmt"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"time"

	"slipway/internal/layout"
	"slipway/internal/release"
)

// Tags are those of the bundle's images, under its version. There are none for a bundle that lacks one of the three.
func (m Manifest) Tags() release.BundledTags {
	tags := tagsOf(m.imageName)
	if !tags.Valid() {
		return nil
	}
	return release.BundledTags{m.KubernetesVersion: tags}
}

func tagsOf(image func(component string) string) release.Tags {
	return release.Tags{Etcd: release.TagOf(image(layout.Etcd)), CoreDNS: release.TagOf(image(coreDNS)), Pause: release.TagOf(image(pause))}
}

// upstreamImages asks the kubeadm of a release that slipway does not know for its tags. Where none answers, the last known ones stay.
func upstreamImages(ctx context.Context, c *cache, options Options) ([]wantedImage, error) {
	r, err := release.For(release.Keys{Kubeadm: options.Version})
	if err != nil {
		return nil, err
	}
	lastKnown, assumed := r.Tags(nil)
	if !assumed {
		return imagesOf(r, nil), nil
	}
	fallBack := func(why error) ([]wantedImage, error) {
		c.report("warning: cannot ask kubeadm %s for its images (%v), so the bundle gets those of %s: %s", options.Version, why, r.LastKnown(), lastKnown)
		return imagesOf(r, nil), ctx.Err()
	}
	if runtime.GOOS != "linux" {
		return fallBack(fmt.Errorf("it does not run on %s", runtime.GOOS))
	}
	releases, err := releaseServer(c, options)
	if err != nil {
		return nil, err
	}
	// The tags are the same for every architecture, and only this machine's kubeadm runs here.
	kubeadm := releases.program("kubeadm", options.Version, runtime.GOARCH)
	if err := c.ensure(ctx, kubeadm); err != nil {
		if options.Arch == runtime.GOARCH { // the bundle cannot do without it either
			return nil, err
		}
		return fallBack(err)
	}
	tags, err := askKubeadm(ctx, c.path(kubeadm, "kubeadm"), options.Version)
	if err != nil {
		return fallBack(err)
	}
	c.report("kubeadm %s names %s", options.Version, tags)
	return imagesOf(r, release.BundledTags{r.Kubeadm(): tags}), nil
}

// askKubeadm needs no network, since the version is exact.
func askKubeadm(ctx context.Context, program, version string) (release.Tags, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, "config", "images", "list", "--kubernetes-version", version)
	cmd.Stderr, cmd.WaitDelay = &complaint, time.Second
	output, err := cmd.Output()
	if err != nil {
		firstLine, _, _ := strings.Cut(complaint.String(), "\n")
		return release.Tags{}, fmt.Errorf("%w: %q", err, firstLine)
	}
	listed := map[string]string{}
	for image := range strings.FieldsSeq(string(output)) {
		component, _, _ := strings.Cut(path.Base(image), ":")
		listed[component] = image
	}
	tags := tagsOf(func(component string) string { return listed[component] })
	if !tags.Valid() {
		return tags, fmt.Errorf("its list lacks a tag for %s, %s or %s", layout.Etcd, coreDNS, pause)
	}
	return tags, nil
}
