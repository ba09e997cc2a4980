// Package signingtest makes keys for tests.
package signingtest

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"slipway/internal/config"
	"slipway/internal/pki"
)

// KeyPair writes signer.key, which has no password, and signer.pub into a folder. It returns their paths.
func KeyPair(t testing.TB, dir string) (privatePath, publicPath string) {
	t.Helper()
	key, err := pki.NewKey(config.ECDSAP256)
	if err != nil {
		t.Fatal(err)
	}
	private, privateErr := pki.EncodeKey(key)
	public, publicErr := pki.EncodePublicKey(key.Public())
	privatePath = filepath.Join(dir, "signer.key")
	publicPath = filepath.Join(dir, "signer.pub")
	err = errors.Join(privateErr, publicErr, os.WriteFile(privatePath, private, pki.KeyMode), os.WriteFile(publicPath, public, pki.CertMode))
	if err != nil {
		t.Fatal(err)
	}
	return privatePath, publicPath
}
