package containerd

import (
	"bytes"
	"strings"
	"testing"
)

func TestTheMainConfigIsPointedAtOneFolder(t *testing.T) {
	const second, third = `[plugins."io.containerd.grpc.v1.cri".registry]`, `[plugins.'io.containerd.cri.v1.images'.registry]`
	for name, c := range map[string]struct {
		old, dir string
		edited   bool
	}{
		"none":           {"", defaultHostsFolder, true},
		"no section":     {"version = 2 # mine\n", defaultHostsFolder, true},
		"an empty value": {"version = 2 # mine\r\n" + second + "\r\n  config_path = \"\"\r\n", defaultHostsFolder, true},
		"a list":         {"version = 3 # mine\n" + third + "\n  config_path = '/one:/two'\n", "/one", true},
		"its own folder": {"version = 3 # mine\n" + third + "\n  config_path = '/own/'\n", "/own", false},
	} {
		dir, next, err := withHostsFolder([]byte(c.old))
		if err != nil || dir != c.dir || (string(next) != c.old) != c.edited || c.old != "" && !strings.Contains(string(next), "# mine") {
			t.Errorf("%s: got %s, %v:\n%s", name, dir, err, next)
		}
		if _, again, _ := withHostsFolder(next); !bytes.Equal(again, next) {
			t.Errorf("%s is edited twice:\n%s", name, again)
		}
	}
	if _, _, err := withHostsFolder([]byte("version = 2\n" + second + "\nmirrors.'docker.io'.endpoint = ['https://old']\n")); err == nil {
		t.Error("a config with mirrors of its own would no longer start")
	}
}
