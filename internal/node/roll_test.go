package node

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/diagnose"
	"slipway/internal/layout"
	"slipway/internal/render"
)

func TestATwinMeansTheSameAndLooksDifferent(t *testing.T) {
	for _, component := range diagnose.StaticPods() {
		pod, err := render.StaticPod(controlPlaneAt(t, "v1.34.3"), component)
		if err != nil {
			t.Fatal(err)
		}
		if twin := twinOf(pod); !render.SamePod(pod, twin) || reflect.DeepEqual(pod, twin) {
			t.Errorf("%s has the twin %v", component, twin.Spec.Containers[0].Command)
		}
	}
}

func TestEtcdNeverGoesBack(t *testing.T) {
	older, newer := controlPlaneAt(t, "v1.33.4"), controlPlaneAt(t, "v1.34.3")
	running, err := render.StaticPod(newer, layout.Etcd)
	if err != nil {
		t.Fatal(err)
	}
	if kept, err := render.StaticPod(notBelow(older, running), layout.Etcd); err != nil || imageTag(kept) != "3.6.5-0" || !slices.Equal(render.Flags(kept), render.Flags(running)) {
		t.Errorf("etcd would be %v (%v)", kept, err)
	}
}

func TestAnAPIServerIsCutOffOnlyOnceItHasDrained(t *testing.T) {
	const (
		closed  = `I0101 secure_serving.go:259] Stopped listening on [::]:6443`
		drained = `I0101 controller.go:157] Shutting down quota evaluator`
		verbose = `I0101 genericapiserver.go:1] "[graceful-termination] shutdown event" name="InFlightRequestsDrained"`
	)
	for name, c := range map[string]struct {
		audits bool
		lines  []string
		after  time.Duration
		want   bool
	}{
		"in its shutdown delay":   {after: time.Hour},
		"still listening":         {lines: []string{drained}, after: time.Hour},
		"still serving a request": {lines: []string{closed}, after: time.Hour},
		"drained":                 {lines: []string{closed, drained}, after: time.Second, want: true},
		"drained, and verbose":    {lines: []string{closed, verbose}, after: time.Second, want: true},
		"flushing its audit log":  {audits: true, lines: []string{closed, drained}, after: time.Second},
		"audit log flushed":       {audits: true, lines: []string{closed, drained}, after: auditFlush, want: true},
	} {
		progress, start := shutdown{audits: c.audits}, time.Now()
		if progress.drained(c.lines, start) || progress.drained(c.lines, start.Add(c.after)) != c.want {
			t.Errorf("%s: want %t after %s, and never at once", name, c.want, c.after)
		}
	}
}

func TestOnlyTheStoppedProcessLosesItsLease(t *testing.T) {
	replaced := time.Now()
	lease := func(holder string, renewed time.Duration) coordinationv1.LeaseSpec {
		return coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: replaced.Add(renewed)}}
	}
	if !abandoned(lease("CP1_a", -time.Second), "cp1", replaced) {
		t.Error("the old process keeps its lease")
	}
	for _, live := range []coordinationv1.LeaseSpec{lease("cp1_b", time.Second), lease("cp10_a", -time.Second), {}} {
		if abandoned(live, "cp1", replaced) {
			t.Errorf("%v would be freed", live)
		}
	}
}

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
