//go:build e2e && linux

package e2e

import (
	"testing"

	"slipway/internal/signing/signingtest"
)

// withSignedBundle makes the file require a key. It proves that apply refuses the bundle, and then signs it for the test's other steps.
func (f fleetFile) withSignedBundle(t *testing.T) fleetFile {
	t.Helper()
	private, public := signingtest.KeyPair(t, f.lab.SSH().Home)
	f.fleet += "bundleKey: " + public + "\n"
	alone := f
	alone.hosts = f.hosts[:1]
	wantRefusal(t, alone.start(t, "apply", "--yes", "--ignore-preflight-errors=all").Wait(), "BundleSignature")
	f.lab.Slipway("bundle", "sign", f.archive, "--key", private).Succeed()
	return f
}
