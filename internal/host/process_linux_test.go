package host

import (
	"os"
	"slices"
	"testing"
)

func TestOnlyTheHostsOwnLiveProcessesAreFound(t *testing.T) {
	proc := t.TempDir()
	for pid, p := range map[string]struct{ name, namespace, line string }{
		"self": {"slipway", "host", "slipway\x00"},
		"10":   {"kubelet", "host", "/usr/bin/kubelet\x00--v\x002\x00--node-labels=a b\x00"},
		"11":   {"kubelet", "container", "kubelet\x00"},
		"12":   {"kubelet", "host", ""},
		"13":   {"kubelet-helper", "host", "kubelet-helper\x00"},
	} {
		must(t, os.MkdirAll(proc+"/"+pid+"/ns", 0o700))
		must(t, os.Symlink(p.namespace, proc+"/"+pid+"/ns/pid"))
		put(t, proc+"/"+pid+"/comm", p.name+"\n")
		put(t, proc+"/"+pid+"/cmdline", p.line)
	}
	found := processesNamed(proc, "kubelet")
	if len(found) != 1 || !slices.Equal(found["10"].Args, []string{"--v", "2", "--node-labels=a b"}) {
		t.Errorf("got %q", found)
	}
}
