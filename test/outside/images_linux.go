package outside

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/test/harness"
)

const (
	// imagesFolder is an OCI layout with one index for each image.
	imagesFolder = "images"
	// namesAnnotation lists an index's official names.
	namesAnnotation = "names"
)

// writeImages builds each of the bundle's stand-ins again, in the official form.
func writeImages(t testing.TB, dir string, from *bundle.Bundle) {
	store, err := layout.Write(dir, empty.Index)
	must(t, err)
	goRunner := buildGoRunner(t)
	for _, image := range from.Images() {
		if image.Name == bundle.BusyboxImage {
			continue
		}
		component, _, _ := strings.Cut(path.Base(image.Name), ":")
		index := recipeFor(t, component, readStandIn(t, image), goRunner).index(t, image.Name)
		names := strings.Join(officialNames(image), " ")
		must(t, store.AppendIndex(index, layout.WithAnnotations(map[string]string{namesAnnotation: names})))
	}
}

func officialNames(image bundle.Image) []string {
	if image.Name == bundle.HAProxyImage {
		return []string{config.DefaultBalancerImage}
	}
	return append([]string{image.Name}, image.Aliases...)
}

func buildGoRunner(t testing.TB) member {
	file := filepath.Join(t.TempDir(), "go-runner")
	build := exec.Command("go", "build", "-ldflags=-s", "-o", file, "slipway/test/outside/gorunner")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	harness.Start(t, build).Succeed()
	content, err := os.ReadFile(file)
	must(t, err)
	return program("go-runner", content)
}

func readStandIn(t testing.TB, image bundle.Image) standIn {
	tag, err := name.NewTag(image.Name)
	must(t, err)
	saved, err := tarball.ImageFromPath(image.Path, &tag)
	must(t, err)
	layers, err := saved.Layers()
	must(t, err)
	if len(layers) != 2 {
		t.Fatalf("%s has %d layers, want BusyBox's and its own", image.Name, len(layers))
	}
	return standIn{shell: readLayer(t, layers[0]), own: readLayer(t, layers[1])}
}

func readLayer(t testing.TB, layer v1.Layer) (members []member) {
	plain, err := layer.Uncompressed()
	must(t, err)
	defer plain.Close()
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		must(t, err)
		content := make([]byte, header.Size)
		_, err = io.ReadFull(archive, content)
		must(t, err)
		members = append(members, member{*header, content})
	}
}

// index has the real image last, so that a client which takes the first entry gets a placeholder.
func (r recipe) index(t testing.TB, imageName string) v1.ImageIndex {
	placeholders := []v1.Platform{{OS: "linux", Architecture: OtherArch()}}
	if r.windows {
		placeholders = append(placeholders, v1.Platform{OS: "windows", Architecture: runtime.GOARCH, OSVersion: "10.0.20348.2461"})
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	if r.oci {
		index = mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
		// An attestation is listed under this platform.
		placeholders = append(placeholders, v1.Platform{OS: "unknown", Architecture: "unknown"})
	}
	add := func(platform v1.Platform, layers [][]member) {
		entry := mutate.IndexAddendum{Add: r.image(t, platform, layers), Descriptor: v1.Descriptor{Platform: &platform}}
		index = mutate.AppendManifests(index, entry)
	}
	for _, platform := range placeholders {
		add(platform, [][]member{{program("placeholder", Placeholder(imageName, platform.String()))}})
	}
	add(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, r.layers)
	return index
}

func (r recipe) image(t testing.TB, platform v1.Platform, layers [][]member) v1.Image {
	image := empty.Image
	layerType := types.DockerLayer
	if r.oci {
		image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
		layerType = types.OCILayer
	}
	r.config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	built, err := mutate.ConfigFile(image, &v1.ConfigFile{
		OS:           platform.OS,
		OSVersion:    platform.OSVersion,
		Architecture: platform.Architecture,
		Config:       r.config,
		RootFS:       v1.RootFS{Type: "layers"},
	})
	must(t, err)
	for _, members := range layers {
		packed := pack(t, members...)
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(layerType))
		must(t, err)
		built, err = mutate.AppendLayers(built, layer)
		must(t, err)
	}
	return built
}
