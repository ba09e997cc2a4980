package install

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func (h testHost) wantRuntime(containerd, runc, bridge string) {
	h.t.Helper()
	h.want(h.root+localPrograms+"containerd", program("bin/containerd", containerd))
	h.want(h.root+localPrograms+"ctr", program("bin/ctr", containerd))
	h.want(h.root+localPrograms+"runc", program("bin/runc", runc))
	h.want(h.root+pluginFolder+"bridge", program("cni/bridge", bridge))
}

func TestARuntimeMovesOnlyForward(t *testing.T) {
	h := newHost(t)
	runtime := Options{Want: Want{Parts: []string{Runtime}}}
	h.install(h.bundle("9"), runtime)
	h.write(h.root+pluginFolder+"loopback", "the pod network's")

	moved := h.install(h.bundle("10"), runtime).Runtime
	want := []string{"the CNI plugins from 1.9.0 to 1.10.0", "runc from 1.9.0 to 1.10.0", "containerd from 1.9.0 to 1.10.0"}
	if !slices.Equal(moved.Moves, want) || !moved.Restarts || moved.Containerd != "1.10.0" {
		t.Errorf("got %+v", moved)
	}
	h.wantRuntime("10", "10", "10")
	h.want(h.root+pluginFolder+"loopback", "the pod network's")

	back := h.install(h.bundle("9"), runtime)
	if len(back.Changes) > 0 || back.Runtime.Restarts || len(back.Runtime.Kept) != 3 || back.Runtime.Kept[2].Summary != "the bundle has containerd 1.9.0, so the newer 1.10.0 stays" {
		t.Errorf("got %+v", back)
	}
	h.wantRuntime("10", "10", "10")

	// Each is judged alone, and deleting one is the way back.
	if err := os.Remove(h.root + localPrograms + "runc"); err != nil {
		t.Fatal(err)
	}
	h.install(h.bundle("9"), runtime)
	h.wantRuntime("10", "9", "10")
}

func TestAProgramThatTellsNoVersionStays(t *testing.T) {
	h := newHost(t)
	h.install(h.bundle("1"), Options{})
	const silent = "#!/bin/sh\necho runc version unknown\necho spec: 1.0.2\n"
	h.write(h.root+localPrograms+"runc", silent)
	if kept := h.install(h.bundle("2"), Options{}).Runtime.Kept; len(kept) != 1 || !strings.Contains(kept[0].Summary, "runc cannot be compared") {
		t.Errorf("got %v", kept)
	}
	h.want(h.root+localPrograms+"runc", silent)
}

func TestABundleThatRecordsNoVersions(t *testing.T) {
	h := newHost(t)
	old := h.bundle("6")
	old.Source, old.Runtime.Containerd, old.Runtime.Runc, old.Runtime.CNI = "packages", "", "", ""
	h.install(old, Options{})
	h.install(h.bundle("7"), Options{})
	h.install(old, Options{})
	h.wantRuntime("7", "7", "7")
}

func TestARestartIsOwedUntilTheRuntimeAnswers(t *testing.T) {
	h := newHost(t)
	h.install(h.bundle("1", "pause:1"), Options{})
	next, runtime := h.bundle("2", "pause:1"), Want{Parts: []string{Runtime}}
	h.runtime.down = errors.New("no CRI")
	ctx, cancel := context.WithCancel(t.Context())
	h.runtime.onStatus = cancel
	if _, err := (&installer{Options: Options{Want: runtime}, bundle: next, root: h.root, runtime: h.runtime}).run(ctx); err == nil {
		t.Fatal("it should have been cut off")
	}
	h.runtime.down, h.runtime.status.PauseImage = nil, registry+"pause:new-default"
	if planned := h.install(next, Options{Want: runtime, DryRun: true}).Runtime; !planned.Restarts || len(planned.Moves) > 0 {
		t.Errorf("got %+v", planned)
	}
	h.install(next, Options{Want: runtime})
	if h.runtime.images[registry+"pause:new-default"] == nil {
		t.Error("the new containerd has no pause image")
	}
	if again := h.install(next, Options{Want: runtime}); len(again.Changes) > 0 {
		t.Errorf("a third run did %q", again.Changes)
	}
}

func TestWhatContainerdPrints(t *testing.T) {
	for output, want := range map[string]string{
		"containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+deb12u1": "1.6.20",
		"containerd github.com/containerd/containerd/v2 v2.3.7 ":                      "2.3.7",
		"runc version 1.1.5+ds1\nspec: 1.0.2-dev":                                     "1.1.5",
	} {
		if got := group(firstVersion, []byte(output)); got != want {
			t.Errorf("%q gives %q", output, got)
		}
	}
	const dump = "  sandboxer = 'podsandbox'\n  [plugins.'io.containerd.cri.v1.images'.pinned_images]\n    sandbox = 'new'\n"
	if migrated, not := pauseIn([]byte(dump)), pauseIn([]byte(dump+"  sandbox_image = \"old\"\n")); migrated != "new" || not != "old" {
		t.Errorf("got %q and %q", migrated, not)
	}
	images := parseLabels("REF TYPE DIGEST SIZE PLATFORMS LABELS \na:1 type sha256:1 2.0 MiB linux/amd64,linux/arm64 x=two words,y=z \nb:1 type sha256:2 1 B linux/amd64 - \n")
	if len(images) != 2 || images["a:1"]["y"] != "z" || len(images["b:1"]) != 0 {
		t.Errorf("got %v", images)
	}
}
