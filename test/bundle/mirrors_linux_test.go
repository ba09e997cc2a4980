//go:build e2e

package bundle_test

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/test/outside"
)

func testTheManualsMirrors(t *testing.T, o operator) {
	ours := strings.NewReplacer(
		"files.example.com/kubernetes", o.world.Address(outside.Releases),
		"files.example.com/github", o.world.Address(outside.GitHub),
		"cache.example.com/k8s", o.world.Address(outside.Kubernetes),
		"cache.example.com/hub", o.world.Address(outside.DockerHub),
		"cache.example.com/ghcr", o.world.Address(outside.GHCR),
	)
	flags := manualCommands(t, "### Mirrors")[0][2:]
	for i, flag := range flags {
		flags[i] = ours.Replace(flag)
	}
	made, _ := o.create(flags...)
	if !slices.Contains(imageNames(made), config.DefaultFlannelImage) {
		t.Errorf("the bundle has %q", imageNames(made))
	}
	wantTheWorldsImages(t, o.world, made)
}

func testMirrorOfOtherRegistries(t *testing.T, o operator) {
	general := "--image-mirror=" + o.world.Address(outside.Kubernetes)
	wantRefusal(t, o.try(general), "cannot pull", "library/haproxy", "--image-mirror docker.io=HOST")

	hub := "--image-mirror=docker.io=" + o.world.Address(outside.DockerHub)
	made, _ := o.create(general, hub)
	if names := imageNames(made); slices.Contains(names, config.DefaultFlannelImage) || !slices.Contains(names, config.DefaultBalancerImage) {
		t.Errorf("the bundle has %q", names)
	}
	wantRefusal(t, o.try(general, hub, "--pod-network=flannel"), "flannel-io/flannel", "--image-mirror ghcr.io=HOST", "--pod-network none")
}

func testLogin(t *testing.T, o operator) {
	hub := o.world.Address(outside.DockerHub)
	logIn := func(password string) {
		login := base64.StdEncoding.EncodeToString([]byte(outside.User + ":" + password))
		must(t, atomicfile.Write(filepath.Join(o.home, ".docker/config.json"), fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, hub, login), 0o600))
	}
	o.world.RequireLogin(t, outside.DockerHub)
	wantRefusal(t, o.try(), "UNAUTHORIZED", "put a login for "+hub)

	logIn("mistyped")
	refused := o.try()
	wantRefusal(t, refused, "incorrect username or password", "put a login for "+hub)

	logIn(outside.Password)
	made, output := o.create()
	wantTheWorldsImages(t, o.world, made)
	if output += refused.String(); strings.Contains(output, outside.Password) || strings.Contains(output, "mistyped") {
		t.Errorf("a password is shown:\n%s", output)
	}
}
