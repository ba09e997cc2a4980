package fleet

import (
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/release"
)

func TestAPlanWithNewSettingsStillJudgesEtcd(t *testing.T) {
	for name, c := range map[string]struct {
		runs, tag string
		bundled   release.BundledTags
		want      string
	}{
		"an early patch":    {runs: "3.5.21", want: "etcd on c1 goes from 3.5.21 to 3.6.5-0"},
		"the bundle's etcd": {runs: "3.5.21", bundled: release.BundledTags{newer: {Etcd: "3.6.9-0", CoreDNS: "v1.12.1", Pause: "3.10"}}, want: "to 3.6.9-0"},
		"a late patch":      {runs: "3.5.32"},
		"a tag in the file": {runs: "3.5.21", tag: "3.5.32-0", want: "holds etcd at 3.5.32-0"},
	} {
		s := built("c1 w1")
		s.cluster.spec, _ = (&config.File{}).InitSpec(config.Facts{Offline: true, KubeletVersion: older})
		s.cluster.etcd[0].Version, s.hosts[0].bundled.tags = c.runs, c.bundled
		s.file.Cluster = &config.ClusterConfiguration{Etcd: config.Etcd{Local: &config.LocalEtcd{ImageMeta: config.ImageMeta{ImageTag: c.tag}}}}
		s.wantVersion(newer)
		if err := s.decideAsListed().Err(); err != nil {
			t.Fatal(err)
		}
		if found := s.checkEtcdMove(s.hosts[0]); (len(found) == 1) != (c.want != "") || !strings.Contains(found.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, found, c.want)
		}
	}
}
