//go:build e2e

// Package bundle_test holds the packages source to what the released programs say, and runs the upstream source against test/outside.
package bundle_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/release"
	"slipway/test/harness"
)

func ensure(t testing.TB, version string) *bundle.Bundle {
	t.Helper()
	b, err := bundle.Ensure(t.Context(), bundle.Options{Version: version, Source: bundle.Packages})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// offline runs a program with no network, and returns its standard output.
func offline(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.SysProcAttr, cmd.Stderr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(output)
}

func TestBundlesHoldTheImagesThatKubeadmWants(t *testing.T) {
	versions := harness.Versions()
	for i, version := range versions {
		t.Run(version, func(t *testing.T) {
			b := ensure(t, version)
			if got := offline(t, b.Binary("kubelet"), "--version"); !strings.Contains(got, version) || !b.SandboxOnly {
				t.Errorf("the kubelet says %q, and sandboxOnly is %t", got, b.SandboxOnly)
			}
			own, err := release.For(release.Keys{ControlPlane: version})
			if err != nil {
				t.Fatal(err)
			}
			var held []string
			for _, image := range b.Images() {
				held = append(append(held, image.Name), image.Aliases...)
			}
			// Its own kubeadm, and that of the next minor.
			for _, kubeadm := range versions[i:min(i+2, len(versions))] {
				if release.MinorsBetween(version, kubeadm) > 1 {
					continue
				}
				wanted := strings.Fields(offline(t, ensure(t, kubeadm).Binary("kubeadm"), "config", "images", "list", "--kubernetes-version", version))
				if len(wanted) != 7 {
					t.Errorf("kubeadm %s lists %q", kubeadm, wanted)
				}
				for _, image := range wanted {
					// From 1.35, kubeadm asks for its own etcd whatever the target. One of a later minor comes with its own bundle.
					laterEtcd := strings.Contains(image, "/etcd:") && release.MinorsBetween(own.EtcdTag(), release.TagOf(image)) > 0
					if !slices.Contains(held, image) && !laterEtcd {
						t.Errorf("kubeadm %s wants %s, and the bundle has %q", kubeadm, image, held)
					}
				}
			}
		})
	}
}

func TestCreateThenVerify(t *testing.T) {
	slipway, file := os.Getenv("SLIPWAY_BINARY"), filepath.Join(t.TempDir(), "k8s.tar")
	if slipway == "" {
		t.Fatal("SLIPWAY_BINARY is not set; run `make e2e`")
	}
	ensure(t, bundle.DefaultVersion)
	offline(t, slipway, "bundle", "create", "--source", bundle.Packages, "-o", file)
	output, err := exec.CommandContext(t.Context(), slipway, "bundle", "verify", file).CombinedOutput()
	for _, want := range []string{"match their checksums", "for sandboxes and tests only", bundle.BusyboxImage} {
		if err != nil || !strings.Contains(string(output), want) {
			t.Errorf("want %q, got %v:\n%s", want, err, output)
		}
	}
}

func BenchmarkWarmEnsure(b *testing.B) {
	ensure(b, bundle.DefaultVersion)
	for b.Loop() {
		ensure(b, bundle.DefaultVersion)
	}
}
