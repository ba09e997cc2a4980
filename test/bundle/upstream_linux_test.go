//go:build e2e

package bundle_test

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/test/harness"
	"slipway/test/outside"
)

// operator runs slipway against the imitation, with a cache of their own.
type operator struct {
	t     *testing.T
	world *outside.World
	home  string
}

func newOperator(t *testing.T, world *outside.World) operator {
	world.TakeRequests()
	return operator{t, world, t.TempDir()}
}

// try creates a bundle of the placeholders, which are small.
func (o operator) try(flags ...string) harness.Result {
	o.t.Helper()
	args := append([]string{"bundle", "create", "--arch", outside.OtherArch(), "-o", "k8s.tar"}, flags...)
	return o.world.Slipway(o.t, o.home, args...).Wait()
}

// create is a try that must succeed.
func (o operator) create(flags ...string) (made *bundle.Bundle, output string) {
	o.t.Helper()
	result := o.try(flags...)
	must(o.t, result.Err())
	return o.load("k8s.tar"), result.Stdout + result.Stderr
}

func (o operator) load(file string) *bundle.Bundle {
	o.t.Helper()
	made, err := bundle.Load(filepath.Join(o.home, file))
	must(o.t, err)
	return made
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantContains(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			t.Errorf("want %q in:\n%s", want, output)
		}
	}
}

func wantRefusal(t *testing.T, result harness.Result, wanted ...string) {
	t.Helper()
	if result.Status != 1 {
		t.Fatal(result)
	}
	wantContains(t, result.Stderr, wanted...)
}

// wantTheWorldsImages holds each image to what its registry has now.
func wantTheWorldsImages(t *testing.T, world *outside.World, made *bundle.Bundle) {
	t.Helper()
	for _, file := range made.Files {
		if len(file.Images) == 0 {
			continue
		}
		if want := world.ImageID(t, file.Images[0], made.Arch); file.ImageID != want {
			t.Errorf("%s is %s, want %s", file.Images[0], file.ImageID, want)
		}
	}
}

func imageNames(made *bundle.Bundle) (names []string) {
	for _, file := range made.Files {
		names = append(names, file.Images...)
	}
	return names
}

// openImage reads an image out of the bundle by any of its names.
func openImage(t *testing.T, made *bundle.Bundle, imageName string) v1.Image {
	t.Helper()
	i := slices.IndexFunc(made.Files, func(file bundle.File) bool { return slices.Contains(file.Images, imageName) })
	if i < 0 {
		t.Fatalf("the bundle lacks %s, and has %q", imageName, imageNames(made))
	}
	tag, err := name.NewTag(imageName)
	must(t, err)
	image, err := tarball.Image(func() (io.ReadCloser, error) { return made.Read(made.Files[i]) }, &tag)
	must(t, err)
	return image
}

func filesOf(t *testing.T, image v1.Image) (files []string) {
	t.Helper()
	flat := mutate.Extract(image)
	defer flat.Close()
	archive := tar.NewReader(flat)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		files = append(files, header.Name)
	}
}

// manualCommands are the arguments of the `slipway bundle` commands in the first block below a heading of bundles.md.
func manualCommands(t *testing.T, heading string) (commands [][]string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/bundles.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), heading+"\n")
	_, block, _ := strings.Cut(section, "```sh\n")
	block, _, _ = strings.Cut(strings.ReplaceAll(block, "\\\n", ""), "```")
	for _, line := range regexp.MustCompile(`(?m)^slipway (bundle [^#\n]*)`).FindAllStringSubmatch(block, -1) {
		commands = append(commands, strings.Fields(line[1]))
	}
	if len(commands) == 0 {
		t.Fatalf("bundles.md has no commands under %q", heading)
	}
	return commands
}

func TestUpstream(t *testing.T) {
	world := outside.Start(t, bundle.DefaultVersion)
	for _, c := range []struct {
		name string
		test func(*testing.T, operator)
	}{
		{"the manual's commands", testTheManualsCommands},
		{"another architecture", testAnotherArchitecture},
		{"containerd 1.6", testOldContainerd},
		{"an imageRepository", testImageRepository},
		{"the manual's mirrors", testTheManualsMirrors},
		{"one mirror for the other registries", testMirrorOfOtherRegistries},
		{"a login", testLogin},
		{"trouble that passes", testPassingTrouble},
		{"a rate limit that lasts", testLastingLimit},
		{"a tag that moves", testMovingTag},
		{"a lock on a tag that moves", testLockAndMovingTag},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, newOperator(t, world)) })
	}
}

func testTheManualsCommands(t *testing.T, o operator) {
	var output string
	for _, args := range manualCommands(t, "# Bundles") {
		output += o.world.Slipway(t, o.home, args...).Succeed()
	}
	wantContains(t, output, "from upstream", "match their checksums", config.DefaultFlannelImage, config.DefaultBalancerImage)
	wantContains(t, strings.Join(o.world.TakeRequests(), "\n"),
		"storage.dl.k8s.io/", "storage.github.com/", "region.registry.k8s.io/", "auth.docker.io/token", "storage.docker.io/", "auth.ghcr.io/token")

	made, packaged := o.load("k8s.tar"), ensure(t, bundle.DefaultVersion)
	if made.SandboxOnly || made.Arch != runtime.GOARCH {
		t.Errorf("the manifest is %+v", made.Manifest)
	}
	for _, program := range slices.Concat(bundle.NodePrograms(), bundle.ContainerdPrograms(), []string{"runc"}) {
		if file, _ := made.Program(program); !file.IsAt(packaged.Binary(program)) {
			t.Errorf("%s is not the program that was served", program)
		}
	}
	wantTheWorldsImages(t, o.world, made)
	for image := range strings.FieldsSeq(offline(t, packaged.Binary("kubeadm"), "config", "images", "list", "--kubernetes-version", made.KubernetesVersion)) {
		if files := filesOf(t, openImage(t, made, image)); len(files) == 0 || slices.Contains(files, "bin/sh") {
			t.Errorf("%s should have a program and no shell, and has %q", image, files)
		}
	}
}

func testAnotherArchitecture(t *testing.T, o operator) {
	made, _ := o.create()
	wantTheWorldsImages(t, o.world, made)
	for _, file := range made.Files {
		if len(file.Images) > 0 {
			continue
		}
		var content strings.Builder
		must(t, made.Copy(t.Context(), &content, file))
		if content.String() != string(outside.Placeholder(filepath.Base(file.Path), outside.OtherArch())) {
			t.Errorf("%s holds %.80q", file.Path, content.String())
		}
	}
}

func testOldContainerd(t *testing.T, o operator) {
	made, _ := o.create("--containerd-version", outside.OldContainerd)
	if _, held := made.Program("containerd"); !held || made.Runtime.Containerd != outside.OldContainerd {
		t.Errorf("the manifest is %+v", made.Manifest)
	}
	wantRefusal(t, o.try("--containerd-version", "1.7.99"), "containerd-static-1.7.99", "404", "check the version")
}

func testImageRepository(t *testing.T, o operator) {
	const repository = "registry.example.com:5000/k8s"
	usual, _ := o.create()
	made, _ := o.create("--image-repository", repository)
	cluster := fmt.Sprintf(`{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: %s, imageRepository: %q, controlPlaneEndpoint: %q}
---
{apiVersion: slipway/v1alpha1, kind: Settings, podNetwork: flannel}
`, made.KubernetesVersion, repository, config.BalancerEndpoint)
	must(t, os.WriteFile(filepath.Join(o.home, "cluster.yaml"), []byte(cluster), 0o600))
	wanted := strings.Fields(o.world.Slipway(t, o.home, "config", "images", "list", "--config", "cluster.yaml").Succeed())
	if len(wanted) != 9 || !slices.Contains(wanted, made.BalancerImage()) || !slices.Contains(wanted, made.PauseImage()) {
		t.Errorf("the cluster wants %q, and the bundle offers %s and %s", wanted, made.BalancerImage(), made.PauseImage())
	}
	for _, image := range append(wanted, imageNames(usual)...) {
		openImage(t, made, image)
	}
	wantTheWorldsImages(t, o.world, made)
}
