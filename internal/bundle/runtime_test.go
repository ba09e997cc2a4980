package bundle

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// serveRuntime lays the three projects' files out as their release pages do.
func serveRuntime(t *testing.T, routes *http.ServeMux) {
	serve := func(at string, content []byte) (sumLine string) {
		routes.HandleFunc("/files/"+at, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
		return fmt.Sprintf("%x  %s\n", sha256.Sum256(content), path.Base(at))
	}
	runcSums := "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n"
	for _, arch := range []string{"arm64", "amd64"} {
		packed := func(folder string, programs []string) []byte {
			members := []string{folder + "LICENSE", "text"}
			for _, program := range programs {
				members = append(members, folder+program, program+" for "+arch)
			}
			var content bytes.Buffer
			zipper := gzip.NewWriter(&content)
			_, _ = zipper.Write(tarOf(t, members...))
			must(t, zipper.Close())
			return content.Bytes()
		}
		containerd := "containerd/containerd/releases/download/v2.3.7/containerd-static-2.3.7-linux-" + arch + ".tar.gz"
		serve(containerd+".sha256sum", []byte(serve(containerd, packed("bin/", ContainerdPrograms()))))
		plugins := "containernetworking/plugins/releases/download/v1.10.0/cni-plugins-linux-" + arch + "-v1.10.0.tgz"
		serve(plugins+".sha256", []byte(serve(plugins, packed("./", releasedPlugins()))))
		runcSums += serve("opencontainers/runc/releases/download/v1.5.3/runc."+arch, []byte("runc for "+arch))
	}
	serve("opencontainers/runc/releases/download/v1.5.3/runc.sha256sum", []byte(runcSums))
}

func TestRuntimeMirrorWinsOverTheReleaseMirror(t *testing.T) {
	m := newMirror(t)
	m.options.RuntimeMirror = m.options.ReleaseMirror + "elsewhere"
	_, err := Ensure(t.Context(), m.options)
	wantFinding(t, err, "/files/elsewhere/")
}

func TestLoadReadsAnExportedBundleInPlace(t *testing.T) {
	file := filepath.Join(t.TempDir(), "k8s.tar")
	must(t, newMirror(t).ensure(t).Export(t.Context(), file))
	b, err := Load(file)
	must(t, err)
	for _, held := range b.Files {
		must(t, b.Copy(t.Context(), io.Discard, held))
	}
	if b.BalancerImage() != "docker.io/library/haproxy:3.2-alpine" || b.PauseImage() != "registry.k8s.io/pause:3.10.1" {
		t.Errorf("the images are %q and %q", b.BalancerImage(), b.PauseImage())
	}

	content, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, bytes.Replace(content, []byte("runc for"), []byte("RUNC for"), 1), 0o644))
	runc, _ := b.Program("runc")
	wantFinding(t, b.Copy(t.Context(), io.Discard, runc), "bin/runc does not match")
	must(t, os.WriteFile(file, content[:len(content)/2], 0o644))
	_, err = Load(file)
	wantFinding(t, err, "is damaged")
	_, err = Load(t.TempDir())
	wantFinding(t, err, "is not a slipway bundle")
}

func TestSlipwayMustFitTheBundle(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	b := &Bundle{Manifest: Manifest{FormatVersion: formatVersion, Arch: "s390x"}}
	_, err = b.WithSlipway(self)
	wantFinding(t, err, "not a program for linux/s390x")

	b.Arch = runtime.GOARCH
	with, err := b.WithSlipway(self)
	if runtime.GOOS != "linux" {
		wantFinding(t, err, "not a program for linux/")
		return
	}
	must(t, err)
	file := filepath.Join(t.TempDir(), "k8s.tar")
	must(t, with.Export(t.Context(), file))
	held, err := Verify(t.Context(), file)
	must(t, err)
	if program, _ := held.Program(Slipway); !strings.HasSuffix(program.Path, "/slipway") || len(b.Files) > 0 {
		t.Errorf("the export holds %v, and the original %v", held.Files, b.Files)
	}
}
