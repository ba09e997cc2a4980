package bundle

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"slipway/internal/finding"
)

const lockedPause = "registry.k8s.io/pause:3.10.1"

// lock pins what the mirror has now. The next bundle is held to that, and starts with an empty cache.
func (m *mirror) lock(t *testing.T) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bundles.lock")
	must(t, m.ensure(t).WriteLock(path))
	m.options.Lock = path
	m.options.CacheDir = t.TempDir()
}

func TestALockRefusesASwappedProgramUntilTheMirrorIsMended(t *testing.T) {
	m := newMirror(t)
	m.lock(t)
	swap := func(w http.ResponseWriter, r *http.Request) bool {
		switch filepath.Base(r.URL.Path) {
		case "kubelet":
			_, _ = io.WriteString(w, "another")
		case "kubelet.sha256":
			_, _ = fmt.Fprintf(w, "%x", sha256.Sum256([]byte("another")))
		default:
			return false
		}
		return true
	}
	m.fault.Store(&swap)
	unlocked := m.options
	unlocked.Lock = ""
	_, err := Ensure(t.Context(), unlocked) // the cache now has the swapped program
	must(t, err)
	for range 2 {
		_, err := Ensure(t.Context(), m.options)
		wantFinding(t, err, fmt.Sprintf("bin/kubelet: got sha256:%x, want", sha256.Sum256([]byte("another"))))
	}
	m.fault.Store(nil)
	wantContent(t, m.ensure(t).Binary("kubelet"), "kubelet for amd64")
}

// repacked has an image's config, and the layers of another image or the same one, compressed.
type repacked struct {
	v1.Image
	config []byte
}

func (r repacked) RawManifest() ([]byte, error) {
	manifest, err := r.Manifest()
	if err != nil {
		return nil, err
	}
	manifest.Config.Digest, manifest.Config.Size, err = v1.SHA256(bytes.NewReader(r.config))
	if err != nil {
		return nil, err
	}
	return json.Marshal(manifest)
}

func (m *mirror) repack(t *testing.T, configOf, layersOf v1.Image) {
	t.Helper()
	layers, err := layersOf.Layers()
	must(t, err)
	image := empty.Image
	tag := m.tag(t, lockedPause)
	for _, layer := range layers {
		plain, err := layer.Uncompressed()
		must(t, err)
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, err = io.Copy(packer, plain)
		must(t, errors.Join(err, packer.Close()))
		compressed := static.NewLayer(packed.Bytes(), types.DockerLayer)
		must(t, remote.WriteLayer(tag.Context(), compressed))
		image, err = mutate.AppendLayers(image, compressed)
		must(t, err)
	}
	config, err := configOf.RawConfigFile()
	must(t, err)
	must(t, remote.WriteLayer(tag.Context(), static.NewLayer(config, types.DockerConfigJSON)))
	must(t, remote.Put(tag, manifestOnly{repacked{image, config}}))
}

// manifestOnly keeps the library from pushing the image's own config.
type manifestOnly struct{ remote.Taggable }

func TestALockPinsWhatAnImageHoldsAndNotItsCompression(t *testing.T) {
	m := newMirror(t)
	m.lock(t)
	pinned := smallImage(t, "amd64", lockedPause)
	another := smallImage(t, "amd64", "another")

	m.repack(t, another, another)
	_, err := Ensure(t.Context(), m.options)
	wantFinding(t, err, "images/pause.tar: got sha256:")

	m.repack(t, pinned, another)
	_, err = Ensure(t.Context(), m.options)
	wantFinding(t, err, "images/pause.tar: layer 1 is not the pinned image's")

	m.repack(t, pinned, pinned)
	m.ensure(t)
}

func TestWhatALockLacksIsNotDownloaded(t *testing.T) {
	m := newMirror(t)
	m.options.NoEtcdPatch = true
	m.lock(t)
	m.requests.Store(0)
	for _, c := range []struct {
		change        func(*Options)
		want, command string
	}{
		{func(o *Options) { o.Version = "1.33.4" }, "does not pin Kubernetes v1.33.4 for amd64", "v1.33.4 --arch amd64 --with-etcd-patch=false"},
		{func(o *Options) { o.Arch = "arm64" }, "does not pin Kubernetes v1.34.3 for arm64", "--arch arm64"},
		{func(o *Options) { o.Runtime.Runc = "1.0.0" }, "with runc 1.0.0", "--runc-version 1.0.0"},
		{func(o *Options) { o.NoEtcdPatch = false }, "does not pin registry.k8s.io/etcd:3.5", "--arch amd64 --write-lock"},
		{func(o *Options) { *o = Options{Source: "k8s.tar", Lock: o.Lock} }, "and not k8s.tar", "drop --lock"},
		{func(o *Options) { o.Lock += ".missing" }, "cannot read the lock file", "--write-lock"},
	} {
		options := m.options
		c.change(&options)
		_, err := Ensure(t.Context(), options)
		wantFinding(t, err, c.want)
		if remedy := finding.From(err)[0].Remedy; !strings.Contains(remedy, c.command) {
			t.Errorf("the next step is %q, want %q in it", remedy, c.command)
		}
	}
	if count := m.requests.Load(); count > 0 {
		t.Errorf("the mirror got %d requests", count)
	}
}

func TestOneLockHoldsSeveralBundles(t *testing.T) {
	m := newMirror(t)
	path := filepath.Join(t.TempDir(), "bundles.lock")
	for _, arch := range []string{"arm64", "amd64", "arm64"} {
		m.options.Arch = arch
		must(t, m.ensure(t).WriteLock(path))
	}
	content, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(content), "\n", "\r\n")), 0o644))
	m.options.Lock = path
	for _, arch := range []string{"arm64", "amd64"} {
		m.options.Arch = arch
		m.ensure(t)
	}
}

func TestTheRuntimeDefaultsToTheLocks(t *testing.T) {
	older := RuntimeVersions{Containerd: "2.0.1", Runc: "1.2.1", CNI: "1.6.1"}
	options := Options{Source: Upstream, Version: "1.34.3", Arch: "amd64", Lock: filepath.Join(t.TempDir(), "bundles.lock")}
	must(t, Manifest{Source: Upstream, KubernetesVersion: "v1.34.3", Arch: "amd64", Runtime: older}.WriteLock(options.Lock))
	if _, err := readPins(&options); err != nil || options.Runtime != older {
		t.Errorf("got %+v, %v", options.Runtime, err)
	}
}

func TestABadLockIsNeitherUsedNorOverwritten(t *testing.T) {
	good := Manifest{Source: Upstream, KubernetesVersion: "v1.34.3", Arch: "amd64"}
	path := filepath.Join(t.TempDir(), "bundles.lock")
	for content, want := range map[string]string{
		"":                                  "line 1 is not JSON",
		"{\n<<<<<<< HEAD\n":                 "line 2 is not JSON",
		`{"formatVersion": 1}`:              "it has no lockVersion",
		`{"bundles": {}, "lockVersion": 2}`: "has lock format 2",
		`{"lockVersion": 1, "bundles": [{"arch": "amd64"}, {"arch": "amd64"}]}`: "twice",
		`{"lockVersion": 1, "bundles": [{"files": [{"path": "bin/kubelet"}]}]}`: "has no SHA-256 digest",
	} {
		must(t, os.WriteFile(path, []byte(content), 0o644))
		wantFinding(t, CheckLock(path), want)
		wantFinding(t, good.WriteLock(path), want)
		wantContent(t, path, content)
	}
	wantFinding(t, Manifest{Source: Packages}.WriteLock(path), "from the packages source")
	good.Files = []File{{Path: "images/pause.tar", Images: []string{lockedPause}}}
	wantFinding(t, good.WriteLock(path), "recorded no digests")
}
