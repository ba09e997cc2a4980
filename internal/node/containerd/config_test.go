package containerd

import (
	"strings"
	"testing"
)

func TestTheConfigIsTheProcesss(t *testing.T) {
	for command, want := range map[string]string{"": ConfigFile, "--log-level debug -c /a": "/a", "--config=/b --root /c": "/b"} {
		if got := configIn(strings.Fields(command)); got != want {
			t.Errorf("%q gives %q", command, got)
		}
	}
}
