package cli

import (
	"strings"
	"testing"
)

func TestAddedFlagsExist(t *testing.T) {
	for path, flags := range addedFlags {
		cmd, rest, err := Commands().Find(strings.Fields(strings.Replace(path, "renew", "renew all", 1)))
		if err != nil || len(rest) > 0 {
			t.Fatalf("there is no command %q", path)
		}
		for _, name := range flags {
			if cmd.Flag(name) == nil || kubeadmHas(cmd, name) {
				t.Errorf("%s has no flag --%s of its own", path, name)
			}
		}
	}
}
