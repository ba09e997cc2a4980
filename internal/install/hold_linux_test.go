package install

import (
	"os"
	"slices"
	"testing"
)

func TestADebIsHeldBeforeItsKubeletIsReplaced(t *testing.T) {
	h := newHost(t)
	h.write(h.root+"/usr/bin/kubelet", "the package's")
	h.write(h.systemd+"/want", "install")
	h.write(h.systemd+"/dpkg-query", "#!/bin/sh\n[ $3 = kubelet ] && echo $(cat ${0%/*}/want) installed 1.1.0-1.1\n")
	h.write(h.systemd+"/apt-mark", "#!/bin/sh\nprintf $1 >${0%/*}/want\n")
	changes := h.install(h.bundle("2"), Options{}).Changes
	if held := slices.Index(changes, "hold the package kubelet"); held < 0 || held > slices.Index(changes, "install /usr/bin/kubelet") {
		t.Errorf("the changes are %q", changes)
	}
	h.want(h.systemd+"/want", "hold")
	if again := h.install(h.bundle("2"), Options{}).Changes; len(again) > 0 {
		t.Errorf("a second run does %q", again)
	}

	// An earlier release replaced the program, and left the package unheld.
	h.write(h.systemd+"/want", "install")
	if changes := h.install(h.bundle("2"), Options{}).Changes; !slices.Equal(changes, []string{"hold the package kubelet"}) {
		t.Errorf("the changes are %q", changes)
	}
}

func TestRPMsAreExcluded(t *testing.T) {
	for before, want := range map[string]string{
		"[main]\ngpgcheck=1\n":                "[main]\nexcludepkgs=kubectl,kubelet\ngpgcheck=1\n",
		"[main]\n\nexclude = kernel* mysql\n": "[main]\n\nexclude=kernel*,mysql,kubectl,kubelet\n",
		"[main]\n[own]\nexclude=kubelet\n":    "[main]\nexcludepkgs=kubectl,kubelet\n[own]\nexclude=kubelet\n",
		"[main]\nexclude=kubelet kubectl":     "[main]\nexclude=kubelet kubectl",
		"":                                    "[main]\nexcludepkgs=kubectl,kubelet\n",
	} {
		h := newHost(t)
		h.write(h.systemd+"/rpm", "#!/bin/sh\necho 1.1.0\n")
		h.write(h.root+dnfConfig, before)
		h.install(h.bundle("2"), Options{Want: Want{ControlPlane: true}})
		h.want(h.root+dnfConfig, want)
	}
}

func TestSudoFindsSlipwaysOwnCopy(t *testing.T) {
	h := newHost(t)
	i := &installer{root: h.root}
	// The second time, the host is as an earlier release left it: with the copy, and no link.
	for range 2 {
		if err := os.Remove(h.root + sudoPath); err != nil {
			t.Fatal(err)
		}
		path, stale := i.selfPath()
		if path != "/usr/local/bin/slipway" || !stale {
			t.Fatalf("got %s and %t", path, stale)
		}
		if err := i.copySelf(path); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(h.root + sudoPath); err != nil {
			t.Fatal(err)
		}
	}
	if _, stale := i.selfPath(); stale {
		t.Error("there is still something to do")
	}
}
