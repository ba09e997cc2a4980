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
		other := strings.ReplaceAll(containerd, "2.3.7", "2.4.2")
		serve(other+".sha256sum", []byte(serve(other, packed("bin/", ContainerdPrograms()))))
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

func TestOtherRuntimeVersions(t *testing.T) {
	m := newMirror(t)
	m.options.Runtime.Containerd = "v2.4.2"
	want := PinnedRuntime()
	want.Containerd = "2.4.2"
	if got := m.ensure(t).RuntimeVersions(); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	for _, c := range []struct {
		source string
		asked  RuntimeVersions
		want   string
	}{
		{Upstream, RuntimeVersions{Runc: "1.9.9"}, "runc/releases/download/v1.9.9/"},
		{Upstream, RuntimeVersions{CNI: "1.9.9"}, "plugins/releases/download/v1.9.9/"},
		{Upstream, RuntimeVersions{Containerd: "2.3"}, `--containerd-version "2.3" is not a release`},
		{Upstream, RuntimeVersions{Runc: "1.6.0-rc.1"}, `--runc-version "1.6.0-rc.1" is not a release`},
		{Upstream, RuntimeVersions{CNI: "../1.2.3"}, `--cni-plugins-version "../1.2.3" is not a release`},
		{Upstream, RuntimeVersions{Containerd: "1.5.18"}, "takes 1.6 or later"},
		{Packages, RuntimeVersions{Containerd: "1.7.30"}, "takes 2.0 or later"},
		{"k8s.tar", RuntimeVersions{Runc: "1.5.3"}, "--runc-version cannot change what k8s.tar holds"},
	} {
		options := Options{Source: c.source, CacheDir: m.options.CacheDir}
		if c.source == Upstream {
			options = m.options
		}
		options.Runtime = c.asked
		_, err := Ensure(t.Context(), options)
		wantFinding(t, err, c.want)
	}
}

func TestAManifestWithoutRuntimeVersions(t *testing.T) {
	m, err := ParseManifest([]byte(`{"formatVersion": 1, "source": "upstream", "files": [{"path": "bin/runc"}]}`), "old")
	must(t, err)
	if got := m.RuntimeVersions(); got != (RuntimeVersions{"2.1.5", "1.3.3", "1.8.0"}) {
		t.Errorf("got %v", got)
	}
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
	held, err := Verify(t.Context(), file, nil)
	must(t, err)
	if program, _ := held.Program(Slipway); !strings.HasSuffix(program.Path, "/slipway") || len(b.Files) > 0 {
		t.Errorf("the export holds %v, and the original %v", held.Files, b.Files)
	}
}
