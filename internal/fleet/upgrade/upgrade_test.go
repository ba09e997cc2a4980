package upgrade

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/release"
)

func TestAPlanWithNewSettingsStillJudgesEtcd(t *testing.T) {
	for name, c := range map[string]struct {
		runs, tag string
		bundled   release.BundledTags
		// want is in the findings, and patch is the release that the plan passes through.
		want, patch string
	}{
		"an early patch":    {runs: "3.5.21", patch: "3.5.32"},
		"the bundle's etcd": {runs: "3.4.30", bundled: release.BundledTags{surveytest.Newer: {Etcd: "3.6.9-0", CoreDNS: "v1.12.1", Pause: "3.10"}}, want: "behind 3.6.9-0"},
		"a late patch":      {runs: "3.5.32"},
		"a tag in the file": {runs: "3.5.21", tag: "3.5.32-0", want: "holds etcd at 3.5.32-0"},
	} {
		f := surveytest.Built("c1 w1")
		f.Cluster.Spec, _ = (&config.File{}).InitSpec(config.Facts{Offline: true, KubeletVersion: surveytest.Older})
		f.Member("c1").Version, f.Host("c1").Supply.Tags = c.runs, c.bundled
		f.WantVersion(surveytest.Newer)
		p, found := Choose(f.Snapshot, &Journey{}, nil)
		if found != nil {
			t.Fatal(found)
		}
		p.Cluster.KubernetesVersion = p.Version
		p.Cluster.Etcd.Local = &config.LocalEtcd{ImageMeta: config.ImageMeta{ImageTag: c.tag}}
		if found := p.CheckEtcdMove(f.Host("c1")); (len(found) == 1) != (c.want != "") || !strings.Contains(found.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, found, c.want)
		}
		if patch := p.etcdPatch(); patch != c.patch {
			t.Errorf("%s: the plan passes through %q, want %q", name, patch, c.patch)
		}
	}
}

func TestReadyCountsOnlyWithTheNewRuntime(t *testing.T) {
	for reported, lags := range map[string]bool{"containerd://2.3.6": true, "containerd://Unknown": true, "containerd://2.3.7+unknown": false, "cri-o://1.37.0": false} {
		if node := (corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{ContainerRuntimeVersion: reported}}}); (reportsRuntime("2.3.7")(&node) != nil) != lags {
			t.Errorf("%s lags: %t", reported, !lags)
		}
	}
}
