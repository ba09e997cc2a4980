package check

import (
	"testing"

	"k8s.io/apimachinery/pkg/version"
)

func TestAServerOnTrialCountsAsWhatItEmulates(t *testing.T) {
	for name, c := range map[string]struct{ emulates, mirrored, want string }{
		"on trial":                     {"36", "v1.36.3", "v1.36.3"},
		"on trial, with no mirror pod": {"36", "", "v1.36.0"},
		"by the user's own flag":       {"36", "v1.37.2", "v1.37.2"},
		"upgraded, with an old mirror": {"37", "v1.36.3", "v1.37.2"},
	} {
		info := version.Info{GitVersion: "v1.37.2", Minor: "37", EmulationMinor: c.emulates}
		if got := actingVersion(info, c.mirrored); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
