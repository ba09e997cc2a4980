package edits

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestBackupsAreBounded(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"20200101-000000", "20250101-000000", "20250102-000000", "20250103-000000", "mine"} {
		if err := os.MkdirAll(filepath.Join(dir, name, "inside"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if err := pruneBackups(filepath.Join(dir, "20200101-000000")); err != nil {
		t.Fatal(err)
	}
	entries, err := os.ReadDir(dir)
	var left []string
	for _, entry := range entries {
		left = append(left, entry.Name())
	}
	if want := []string{"20200101-000000", "20250102-000000", "20250103-000000", "mine"}; err != nil || !slices.Equal(left, want) {
		t.Errorf("%v are left (%v), want %v", left, err, want)
	}
}

func TestAKubeletConfigFromAnEarlierReleaseIsNoEdit(t *testing.T) {
	file, err := render.KubeletConfig(nodetest.ControlPlaneAt(t, "v1.33.4"))
	if err != nil {
		t.Fatal(err)
	}
	stored := nodetest.ControlPlaneAt(t, "v1.34.3")
	if edits, err := kubeletEdits(append(file, `containerRuntimeEndpoint: ""`...), stored, stored); err != nil || len(edits.Changes) > 0 {
		t.Errorf("found %v (%v)", edits.Changes, err)
	}
	if edits, err := kubeletEdits(append(file, "maxPods: 7"...), stored, stored); err != nil || len(edits.Changes) != 1 {
		t.Errorf("found %v (%v), want maxPods", edits.Changes, err)
	}
}

func TestTheNameOfAMemberThatWasTakenOverIsNoEdit(t *testing.T) {
	files := nodetest.NewFiles(t)
	spec := files.Spec
	spec.Facts.EtcdName = "etcd1"
	host, err := staticpod.Host(plan.Disk(), spec)
	files.Must(err)
	pod, err := host.StaticPod(spec, layout.Etcd)
	files.Must(err)
	file, err := render.Manifest(pod)
	files.Must(err)
	if edits, err := manifestEdits(plan.Disk(), layout.Etcd, file, spec, spec); err != nil || len(edits.Changes) > 0 {
		t.Errorf("found %v (%v)", edits.Changes, err)
	}
	renamed := bytes.Replace(file, []byte("--name=etcd1"), []byte("--name=other"), 1)
	if edits, err := manifestEdits(plan.Disk(), layout.Etcd, renamed, spec, spec); err != nil || len(edits.Changes) != 1 {
		t.Errorf("found %v (%v), want the name", edits.Changes, err)
	}
}
