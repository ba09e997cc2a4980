package fleet

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/provision"
	"slipway/internal/ui"
)

func TestFindingsThatHostsShareAreGivenOnce(t *testing.T) {
	var warned []string
	r := &run{state: *bare("c1 w1 w2"), Options: Options{Report: func(event ui.Event) { warned = append(warned, event.Finding.Summary) }}}
	slow := finding.Warnf("", "slow")
	for range 2 {
		err := r.everywhere(r.hosts, func(h *host, listen listener) error {
			listen(ui.Event{Finding: &slow})
			return finding.Errorf("", "no %s", h.Role)
		})
		if want := "c1: no control-plane; w1, w2: no worker"; err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if !slices.Equal(warned, []string{"c1, w1, w2: slow"}) {
		t.Errorf("the warnings were %q", warned)
	}
}

func TestNothingStartsAfterAFailure(t *testing.T) {
	s := built("c1 w1 w2")
	var started []string
	e := &execution{run: &run{state: *s, Options: Options{Report: func(event ui.Event) { started = append(started, event.Host) }}}}
	var plan Plan
	plan.add(workers(s.hosts), 1, func(*host) Step { return Step{Action: "images"}.doing(installs()) })
	for _, h := range s.hosts {
		h.provisioner = provision.New(nil) // which fails, having nothing to install
	}
	if err := e.runStage(t.Context(), plan.stages[0]); err == nil || !strings.HasPrefix(err.Error(), "w1: ") || !slices.Equal(started, []string{"w1"}) {
		t.Errorf("started %q, and got %v", started, err)
	}
}

func TestManifestsAreReadBeforeAnyHostIsDialled(t *testing.T) {
	dir := t.TempDir()
	const objects = `apiVersion: v1
kind: List
items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}, {apiVersion: v1, kind: Namespace, metadata: {name: b}}]
---
# nothing
---
kind: Nameless
`
	if err := os.WriteFile(filepath.Join(dir, "m.yaml"), []byte(objects), 0o600); err != nil {
		t.Fatal(err)
	}
	s := bare("c1")
	s.file.Name, s.fleet.Manifests = filepath.Join(dir, "fleet.yaml"), []string{"m.yaml", "missing.yaml"}
	found := s.readManifests()
	if len(found) != 2 || !strings.Contains(found[0].Summary, "missing.yaml") || !strings.HasSuffix(found[1].SetBy, "m.yaml:7") {
		t.Errorf("got %#v", found)
	}
	if len(s.manifests) != 3 || nameOf(s.manifests[0].Object) != "Namespace b" {
		t.Errorf("got %v", s.manifests)
	}
}

func TestAdviceOnEtcdNamesTheFleetsFile(t *testing.T) {
	s := state{file: &config.File{Name: "my fleet.yaml"}}
	found := finding.List{finding.Warnf("", "full").Next("run `slipway etcd defrag`; then wait")}
	s.adviceForOperator(found)
	if want := "run `slipway etcd defrag -f 'my fleet.yaml'`; then wait"; found[0].Remedy != want {
		t.Errorf("got %q, want %q", found[0].Remedy, want)
	}
}
