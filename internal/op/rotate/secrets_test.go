package rotate

import (
	"strings"
	"testing"

	"slipway/internal/rotation"
)

func TestAHigherQuotaIsAdvisedOnlyWhereApplyWouldSetIt(t *testing.T) {
	ofSettings := rotation.Rotation{ID: "r", ForSettings: true}
	for name, c := range map[string]struct {
		progress rotation.Progress
		advised  bool
	}{
		"no rotation":                   {rotation.Progress{}, true},
		"a rotation of the key":         {rotation.Progress{Rotation: rotation.Rotation{ID: "r"}, Done: rotation.Switch}, true},
		"encryption is being turned on": {rotation.Progress{Rotation: ofSettings, Done: rotation.Switch}, false},
		"encryption has been turned on": {rotation.Progress{Rotation: ofSettings, Done: rotation.Finished}, true},
	} {
		if remedy := howToMakeRoom(c.progress); strings.Contains(remedy, "quota-backend-bytes") != c.advised {
			t.Errorf("%s: %q", name, remedy)
		}
	}
}
