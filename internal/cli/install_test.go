package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/signing/signingtest"
)

func TestInstallWithAKeyTakesNoUnsignedBundle(t *testing.T) {
	const manifest = `{"formatVersion": 1, "files": [{"path": "bin/kubelet"}]}`
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, bundle.ManifestName), []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	_, public := signingtest.KeyPair(t, t.TempDir())
	for source, want := range map[string]string{dir: "is not signed with the key", "-": "has no signature"} {
		if _, err := bundleToInstall(source, "", strings.NewReader(manifest), true); err != nil {
			t.Errorf("%s with no key: %v", source, err)
		}
		_, err := bundleToInstall(source, public, strings.NewReader(manifest), true)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}
