package inventory

import (
	"path/filepath"
	"strings"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/signing"
	"slipway/internal/signing/signingtest"
)

// signedSite is a folder with signer.pub, and the bundles "signed" and "unsigned".
func signedSite(t *testing.T) string {
	const manifest = `{"formatVersion": 1, "kubernetesVersion": "v1.34.3", "files": [{"path": "bin/kubelet"}]}`
	dir := t.TempDir()
	for _, name := range []string{"signed", "unsigned"} {
		if err := atomicfile.Write(filepath.Join(dir, name, bundle.ManifestName), []byte(manifest), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	private, _ := signingtest.KeyPair(t, dir)
	key, err := signing.ReadPrivateKey(private, nil)
	if err == nil {
		err = key.Sign([]byte(manifest), bundle.SignaturePath(filepath.Join(dir, "signed")))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOnlySignedBundlesAreOpened(t *testing.T) {
	const fleet = `apiVersion: slipway/v1alpha1
kind: Fleet
bundle: signed
pools: {far: {bundle: ./unsigned}}
upgradePath: {bundles: [signed, unsigned]}
hosts:
- {address: c1, role: control-plane}
- {address: w1, role: worker, pool: far}
- {address: w2, role: worker, bundle: unsigned/}
`
	dir := signedSite(t)
	for line, want := range map[string]struct{ opened, places string }{
		"":                       {"signed ./unsigned unsigned/ signed unsigned", ""},
		"bundleKey: signer.pub":  {"signed signed", "pools[far].bundle hosts[2].bundle upgradePath.bundles[1]"},
		"bundleKey: missing.pub": {"", "bundleKey"},
		"bundleKey: signer.key":  {"", "bundleKey"},
	} {
		file, _ := config.Load(filepath.Join(dir, "fleet.yaml"), []byte(fleet+line))
		f, found := Read(file)
		if f == nil {
			t.Fatal(found)
		}
		var opened, places []string
		for _, supply := range append([]Supply{f.Lines[0].Supply, f.Lines[1].Supply, f.Lines[2].Supply}, f.OnTheWay...) {
			if supply.Bundle != nil {
				opened = append(opened, supply.Name)
			} else if supply.Refused == nil {
				t.Errorf("with %q, %s is refused for no reason", line, supply.Name)
			}
		}
		for _, refusal := range f.ReadInputs() {
			_, field, _ := strings.Cut(refusal.SetBy, "  ")
			places = append(places, field)
		}
		if strings.Join(opened, " ") != want.opened || strings.Join(places, " ") != want.places {
			t.Errorf("with %q it opened %q and reported %q, want %+v", line, opened, places, want)
		}
	}
}
