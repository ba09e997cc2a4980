package install

import (
	"os"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

// recordTags runs that one step for a bundle with an etcd tag, and returns the number of changes.
func (h testHost) recordTags(version, etcd string) (int, error) {
	from := &bundle.Bundle{Manifest: bundle.Manifest{KubernetesVersion: version, Files: []bundle.File{
		{Path: "images/etcd.tar", Images: []string{"registry.k8s.io/etcd:" + etcd}},
		{Path: "images/coredns.tar", Images: []string{"registry.k8s.io/coredns/coredns:v1.12.1"}},
		{Path: "images/pause.tar", Images: []string{"registry.k8s.io/pause:3.10.1"}},
	}}}
	i := &installer{bundle: from, root: h.root}
	runner := &plan.Runner{Report: i.report}
	err := runner.Run(h.t.Context(), plan.Select(i.steps(), func(step string) bool { return step == Images+"/tags" }))
	return len(i.result.Changes), err
}

func TestManifestsNameTheImagesThatWereInstalled(t *testing.T) {
	h := newHost(t)
	path := h.root + host.Layout().BundledTags()
	for _, step := range []struct {
		version, etcd string
		changes       int
	}{
		{"v1.34.3", "3.6.5-0", 0}, // as the rows have it
		{"v1.34.98", "3.6.98-0", 1},
		{"v1.34.99", "3.6.99-0", 1},
		{"v1.34.99", "3.6.99-0", 0},
		{"v1.34.2", "3.6.4-0", 1}, // from a slipway that knew less
	} {
		if changes, err := h.recordTags(step.version, step.etcd); err != nil || changes != step.changes {
			t.Fatalf("%+v: %d changes (%v)", step, changes, err)
		}
	}
	recorded, err := host.ReadBundledTags(path)
	if err != nil {
		t.Fatal(err)
	}
	for version, want := range map[string]string{"v1.34.2": "3.6.4-0", "v1.34.3": "3.6.5-0", "v1.34.98": "3.6.98-0", "v1.34.99": "3.6.99-0"} {
		spec, found := (&config.File{}).InitSpec(config.Facts{Offline: true, KubeletVersion: version, BundledTags: recorded})
		if spec == nil {
			t.Fatal(found)
		}
		if got := spec.Image(layout.Etcd); got != "registry.k8s.io/etcd:"+want {
			t.Errorf("%s gets %s, want the tag %s", version, got, want)
		}
	}

	for _, content := range []string{"{", `{"version": 2}`, `{"version": 1, "releases": {"v1.34.99": {"etcd": "3.6.99-0"}}}`} {
		h.write(path, content)
		if _, err := h.recordTags("v1.34.99", "3.6.99-0"); err == nil || !strings.Contains(err.Error(), "damaged, or from a newer slipway") {
			t.Errorf("%s: got %v", content, err)
		}
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if changes, err := h.recordTags("v1.34.99", "3.6.99-0"); err != nil || changes != 1 {
		t.Errorf("with the file deleted: %d changes (%v)", changes, err)
	}
}
