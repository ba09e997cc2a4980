package upgrade

import (
	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// oldestEtcd is "" when no member tells.
func (p *Planner) oldestEtcd() (oldest string) {
	for _, member := range p.fleet.Cluster.Etcd {
		if oldest == "" || release.Older(member.Version, oldest) {
			oldest = member.Version
		}
	}
	return oldest
}

// etcdOf is the tag that a version's control planes get.
func (p *Planner) etcdOf(version string) string {
	if local := p.Cluster.Etcd.Local; local != nil && local.ImageTag != "" {
		return local.ImageTag
	}
	r, _ := release.For(release.Keys{ControlPlane: version}) // the versions have been checked
	from, _ := p.supplyFor(p.fleet.Present().ControlPlanes()[0], version)
	tags, _ := r.Tags(from.Tags)
	return tags.Etcd
}

// etcdMoves describes the way to etcd's next minor. It is empty within one.
func etcdMoves(now, next string) []string {
	if release.MinorsBetween(now, next) <= 0 {
		return nil
	}
	if patch := release.EtcdFirst(now, next); patch != "" {
		return []string{"etcd " + patch, "etcd " + next}
	}
	return []string{"etcd " + next}
}

// etcdPatch is the release through which the control planes' etcd must pass before the goal's, or "".
func (p *Planner) etcdPatch() string {
	if p.keepsEtcd() || p.skipsEtcdPatch || p.fleet.Cluster.Spec.ExternalEtcd() {
		return ""
	}
	return release.EtcdFirst(p.oldestEtcd(), p.etcdOf(p.Version))
}

// keepsEtcd reports an upgrade that leaves etcd at its version.
func (p *Planner) keepsEtcd() bool {
	settings, _ := p.fleet.Fleet.File.UpgradeConfig() // the file has been checked
	return p.holdsBack() || settings.Apply.EtcdUpgrade != nil && !*settings.Apply.EtcdUpgrade
}

// CheckEtcdMove looks ahead for a control plane that cannot yet, because new settings must be stored before its upgrade.
func (p *Planner) CheckEtcdMove(first *survey.Host) finding.List {
	c := p.fleet.Cluster
	if c.Spec.ExternalEtcd() || p.holdsBack() {
		return nil
	}
	coming := config.File{Cluster: &p.Cluster}
	next, _ := coming.InitSpec(config.Facts{Program: "slipway", Offline: true, BundledTags: p.Supply(first).Tags})
	if next == nil || next.ExternalEtcd() { // the host has refused such a file
		return nil
	}
	return check.UpgradeEtcd(next, c.Etcd, release.TagOf(c.Spec.Image(layout.Etcd)), release.TagOf(next.Image(layout.Etcd)))
}
