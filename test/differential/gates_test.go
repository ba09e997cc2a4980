//go:build e2e && linux

package differential

import (
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/release"
	"slipway/test/harness"
)

var gateLine = regexp.MustCompile(`(\w+)=true\|false \((?:(\w+) - )?default=(\w+)\)`)

// kubeadm's help gives a stage for each of its gates but those that are locked.
func TestGates(t *testing.T) {
	t.Parallel()
	for _, version := range harness.Versions() {
		text, err := releasedKubeadm(t, version).run(t.Context(), nil, "init", "--help")
		must(t, err)
		want := map[string]release.Gate{}
		for _, match := range gateLine.FindAllStringSubmatch(text, -1) {
			want[match[1]] = release.Gate{Default: match[3] == "true", Locked: match[2] == ""}
		}
		r, err := release.For(release.Keys{Kubeadm: version})
		must(t, err)
		if diff := cmp.Diff(want, r.FeatureGates()); diff != "" {
			t.Errorf("the gates of %s (-kubeadm +ours):\n%s", version, diff)
		}
	}
}
