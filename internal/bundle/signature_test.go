package bundle

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"slipway/internal/signing"
	"slipway/internal/signing/signingtest"
)

func newKeys(t *testing.T) (signing.PrivateKey, *signing.PublicKeys) {
	t.Helper()
	privatePath, publicPath := signingtest.KeyPair(t, t.TempDir())
	private, err := signing.ReadPrivateKey(privatePath, nil)
	must(t, err)
	public, err := signing.ReadPublicKeys(publicPath)
	must(t, err)
	return private, public
}

func replaceIn(t *testing.T, path, old, replacement string) {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	if !bytes.Contains(content, []byte(old)) {
		t.Fatalf("%s does not hold %q", path, old)
	}
	must(t, os.WriteFile(path, bytes.ReplaceAll(content, []byte(old), []byte(replacement)), 0o644))
}

func TestASignatureCoversTheManifestAndEachFile(t *testing.T) {
	private, public := newKeys(t)
	_, other := newKeys(t)
	made := newMirror(t).ensure(t)
	exported := filepath.Join(t.TempDir(), "k8s.tar")
	must(t, made.Export(t.Context(), exported))

	for _, c := range []struct{ path, manifest, kubelet string }{
		{exported, exported, exported},
		{made.Dir, filepath.Join(made.Dir, ManifestName), made.Binary("kubelet")},
	} {
		wantRefused := func(keys *signing.PublicKeys, text string) {
			t.Helper()
			b, err := LoadSigned(c.path, keys)
			wantFinding(t, err, text)
			if b != nil {
				t.Error("a refused bundle was returned")
			}
			_, err = Verify(t.Context(), c.path, keys)
			wantFinding(t, err, text)
		}
		wantRefused(public, "there is no such file")
		must(t, Sign(t.Context(), c.path, private))
		_, err := Verify(t.Context(), c.path, public)
		must(t, err)
		wantRefused(other, "another key")

		loaded, err := LoadSigned(c.path, public)
		must(t, err)
		replaceIn(t, c.manifest, `"source": "upstream"`, `"source": "UPSTREAM"`)
		wantRefused(public, "the signature of other content")

		// The file changes after its signature was checked.
		replaceIn(t, c.kubelet, "kubelet for amd64", "KUBELET for amd64")
		kubelet, _ := loaded.Program("kubelet")
		wantFinding(t, loaded.Copy(t.Context(), io.Discard, kubelet), "bin/kubelet does not match")
		wantFinding(t, Sign(t.Context(), c.path, private), "bin/kubelet does not match")
	}
}
