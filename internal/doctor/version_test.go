package doctor

import (
	"testing"
	"time"

	"slipway/internal/release"
)

func TestAVersionThatHasEndedOrIsUnknownOnlyWarns(t *testing.T) {
	n, now := controlPlane(t), time.Date(2026, time.December, 27, 0, 0, 0, 0, time.UTC)
	for version, want := range map[string]string{"v1.34.3": "EndOfLife", "v1.35.4": "", "v1.37.99": "", "v1.38.0": "KubernetesVersion"} {
		var err error
		n.Spec.Release, err = release.For(release.Keys{ControlPlane: version})
		must(t, err)
		found := n.version(now)
		var names string
		for _, f := range found {
			names += f.Name
		}
		if names != want || found.Err() != nil {
			t.Errorf("%s: got %+v, want the warning %q", version, found, want)
		}
	}
}
