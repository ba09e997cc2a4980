package fleet

import (
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// checkEtcdMove looks ahead for a control plane that cannot yet, because new settings must be stored before its upgrade.
func (s *state) checkEtcdMove(first *host) finding.List {
	if s.cluster.spec.ExternalEtcd() || s.etcdPatch() != "" {
		return nil
	}
	coming := config.File{Cluster: &s.goal.wholeCluster}
	next, _ := coming.InitSpec(config.Facts{Program: "slipway", Offline: true, BundledTags: first.bundled.tags})
	if next == nil || next.ExternalEtcd() { // the host has refused such a file
		return nil
	}
	return check.UpgradeEtcd(next, s.cluster.etcd, release.TagOf(s.cluster.spec.Image(layout.Etcd)), release.TagOf(next.Image(layout.Etcd)))
}
