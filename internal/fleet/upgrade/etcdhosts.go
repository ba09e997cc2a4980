package upgrade

import (
	"cmp"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/release"
)

// hostedTag is the image tag that the etcd hosts are to move to, or "". Only an upgrade, or a tag in the file, moves them.
func (p *Planner) hostedTag() string {
	local := p.Cluster.Etcd.Local
	asked := local != nil && local.ImageTag != ""
	if !asked && (!p.StoresVersion() || p.keepsEtcd()) {
		return ""
	}
	return p.etcdOf(p.Version)
}

// HostedEtcd gives the patch release through which an etcd host's member must pass, and the tag at which it ends. Either may be "".
func (p *Planner) HostedEtcd(h *survey.Host) (patch, tag string) {
	tag = p.hostedTag()
	if !release.Older(h.Facts.EtcdTag, tag) {
		return "", ""
	}
	member, err := p.fleet.MemberOf(p.fleet.Cluster.Etcd, h)
	running := h.Facts.EtcdTag
	if err == nil && member.Version != "" {
		running = member.Version
	}
	if p.skipsEtcdPatch {
		return "", tag
	}
	return release.EtcdFirst(running, tag), tag
}

// CheckHostedEtcd judges the etcd hosts' move by one of them.
func (p *Planner) CheckHostedEtcd(h *survey.Host) finding.List {
	tag := p.hostedTag()
	if tag == "" {
		return nil
	}
	if local := p.Cluster.Etcd.Local; local != nil && release.Older(local.ImageTag, h.Facts.EtcdTag) && local.ImageTag != p.storedTag() {
		older := finding.Errorf(check.EtcdVersionCheck, "etcd cannot go back from %s to %s: it may not read its data", h.Facts.EtcdTag, tag)
		return finding.List{older.At(p.fleet.Fleet.File.Place(config.ClusterKind, "etcd.local.imageTag")).Next("name the version that it runs, or a later one")}
	}
	coming := config.File{Cluster: &p.Cluster}
	next, _ := coming.InitSpec(config.Facts{Program: "slipway", Offline: true, BundledTags: p.Supply(h).Tags})
	if next == nil || !p.StoresVersion() && !release.Older(h.Facts.EtcdTag, tag) { // the hosts refuse a file that gives no Spec
		return nil
	}
	return check.UpgradeEtcd(next, p.fleet.Cluster.Etcd, h.Facts.EtcdTag, tag)
}

// storedTag is the etcd.local.imageTag of the last apply.
func (p *Planner) storedTag() string {
	if own, _ := p.fleet.Cluster.Spec.OwnDocuments(); own.Etcd.Local != nil {
		return own.Etcd.Local.ImageTag
	}
	return ""
}

// EtcdHostStep gives an etcd host its new kubelet and runtime, as far as it needs them.
// That kubelet knows no API server, so it need not pass through each minor.
func (p *Planner) EtcdHostStep(h *survey.Host) engine.Step {
	if len(p.Path) > 1 || p.holdsBack() {
		return engine.Step{}
	}
	var step engine.Step
	moves := engine.NewStep(steps.ActionKubelet, "move the kubelet from %s to %s", cmp.Or(h.Facts.RunningKubelet, h.Facts.Kubelet), p.Version)
	switch installed := !release.Differ(h.Facts.Kubelet, p.Version); {
	case !installed && h.Bundle != "":
		step = moves.Doing(p.Install(h, install.Kubelet)) // which restarts it
	case installed && release.Differ(h.Facts.RunningKubelet, p.Version):
		step = moves.Doing(engine.Perform(agent.RestartKubelet{}))
	}
	return p.withRuntime(h, step)
}
