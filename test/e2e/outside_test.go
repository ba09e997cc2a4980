//go:build e2e && linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"slipway/test/outside"
)

// upstreamBundle runs `bundle create` against the imitation of the outside world, and returns the path of its tar file.
// Call it before harness.New, so that no other test waits for the sandbox meanwhile.
func upstreamBundle(t *testing.T, version string, flags ...string) string {
	t.Helper()
	home, file := t.TempDir(), "k8s-"+version+".tar"
	args := append([]string{"bundle", "create", "--kubernetes-version", version, "-o", file}, flags...)
	wantContains(t, outside.Start(t, version).Slipway(t, home, args...).Succeed(), "from upstream")
	return filepath.Join(home, file)
}

var pageBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
