// Package upgrade is the part of a fleet's apply that is about versions: which one is next, and the steps that lead there.
package upgrade

import (
	"cmp"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/node"
	nodeupgrade "slipway/internal/op/upgrade"
	"slipway/internal/release"
	"slipway/internal/render"
)

const versionFinding = "FleetVersion"

// Goal is where one plan leads.
type Goal struct {
	Version string
	// Path lists Version and those after it, in an upgrade across several minors.
	Path []string
	// Trial is the version of the programs that are to emulate Version, and Move what this plan does about a trial.
	Trial string
	Move  nodeupgrade.Trial
}

// Planner plans the way from a snapshot to a Goal.
type Planner struct {
	Goal
	// Documents and Cluster are the config that the fleet is to have. They depend on the Goal, so the caller sets them.
	Documents steps.Documents
	Cluster   config.ClusterConfiguration
	// Runtimes has what each host's bundle would do to a runtime that slipway installed. See CompareBundles.
	Runtimes map[*survey.Host]install.RuntimeResult
	// compared says how each host differs from its bundle.
	compared map[*survey.Host]agent.BundleDifferences

	fleet   *survey.Snapshot
	journey *Journey
	// skipsEtcdPatch is set when the operator takes etcd to its next minor from any patch release.
	skipsEtcdPatch bool
}

// Choose finds the next version, from the file and from what the hosts run. The planner is nil if the findings have an error.
func Choose(s *survey.Snapshot, journey *Journey, ignored []string) (*Planner, finding.List) {
	p := &Planner{fleet: s, journey: journey}
	// "all" is about checks, and should drop no step.
	p.skipsEtcdPatch = slices.ContainsFunc(ignored, func(name string) bool { return strings.EqualFold(name, check.EtcdVersionCheck) })
	var found finding.List
	p.Version, found = askedVersion(s)
	if found == nil && s.Cluster != nil {
		p.chooseTrial()
		found = p.choosePath()
	}
	found = append(found, checkStandIns(s).Ignoring(ignored)...)
	if found.Err() != nil {
		return nil, found
	}
	return p, found
}

// checkStandIns makes each host's own refusal before any change. It names the first, since hosts share their bundles.
func checkStandIns(s *survey.Snapshot) finding.List {
	for _, h := range s.All().Where((*survey.Host).Present) {
		if h.Supply.Bundle == nil {
			continue
		}
		if found := install.CheckStandIns(h.Supply.Bundle.Manifest, h.Facts.InSandbox); len(found) > 0 {
			return finding.List{survey.About(found[0].At(h.Supply.Place), h)}
		}
	}
	return nil
}

func askedVersion(s *survey.Snapshot) (string, finding.List) {
	var asked string
	if cluster := s.Fleet.File.Cluster; cluster != nil {
		asked, _ = release.Normalize(cluster.KubernetesVersion)
	}
	for _, h := range s.All().Where((*survey.Host).Present) {
		asked = cmp.Or(asked, h.Supply.Version)
		if h.Bundle != "" && asked != h.Supply.Version {
			return "", finding.List{finding.Errorf(versionFinding, "%s holds Kubernetes %s, and the fleet is to run %s", h.Bundle, h.Supply.Version, asked).
				At(h.Supply.Place).Next("make a bundle of %s, or leave kubernetesVersion out, which means the bundle's", asked)}
		}
	}
	first := s.Present().ControlPlanes()[0]
	version := cmp.Or(asked, s.Version(), first.Facts.APIServer, first.Facts.Kubelet)
	if version == "" {
		bare := finding.Errorf(versionFinding, "there is no kubelet, and no bundle to install one from").At(first.Place).
			Next("make one with `slipway bundle create -o FILE.tar`, and name it in bundle")
		return "", finding.List{survey.About(bare, first)}
	}
	return version, nil
}

// ControlPlanes are those that do not run the goal's version, those that have begun first.
func (p *Planner) ControlPlanes() survey.Hosts {
	arrived := func(h *survey.Host) bool { return h.Runs(p.Version, p.Trial) }
	members := p.fleet.Members().ControlPlanes().MoveToFront((*survey.Host).Chosen)
	members = members.MoveToFront(func(h *survey.Host) bool { return h.Facts.Began(node.Upgrade) || arrived(h) })
	return members.Where(func(h *survey.Host) bool {
		return h.Facts.Began(node.Upgrade) || !arrived(h) || h == members[0] && p.StoresVersion()
	})
}

// StoresVersion reports that the cluster's stored config does not have the goal's version or trial yet.
func (p *Planner) StoresVersion() bool {
	return release.Differ(p.fleet.Version(), p.Version) || p.fleet.Trial() != p.Trial
}

// needsKubelet reports a node that can be given the goal's kubelet, and does not run it yet.
func (p *Planner) needsKubelet(h *survey.Host) bool {
	own := p.fleet.NodeOf(h)
	switch {
	case own == nil || p.keepsKubelet(h):
		return false
	case release.Differ(h.Facts.Kubelet, p.Version):
		return h.Bundle != ""
	}
	return release.Differ(own.Status.NodeInfo.KubeletVersion, p.Version)
}

// Underway reports nodes between two versions, whose files cannot be compared with any config.
func (p *Planner) Underway() bool {
	stored := !release.Differ(p.fleet.Version(), p.Version)
	return len(p.fleet.HalfUpgraded()) > 0 || stored && p.fleet.Members().Any(p.needsKubelet)
}

// Check says what speaks against the goal, in a cluster that answers.
func (p *Planner) Check() finding.List { return append(p.checkSkew(), p.checkTrial()...) }

func (p *Planner) checkSkew() finding.List {
	s := p.fleet
	from, to := s.Version(), p.programs()
	refuse := func(remedy, why string) finding.List {
		place := cmp.Or(s.Fleet.File.Place(config.ClusterKind, "kubernetesVersion"), s.Present()[0].Supply.Place)
		return finding.List{finding.Errorf(versionFinding, "the cluster cannot go from %s to %s: %s", from, to, why).At(place).Next("%s", remedy)}
	}
	// A host that was taken out while it was down is no control plane any more, whatever it still runs.
	leaves := s.Serving().Any(func(h *survey.Host) bool {
		own, member := s.Remains(h)
		return h.Absent() && (own != nil || member != nil)
	})
	// A join that stopped may have left an etcd member, which no step of an upgrade would move.
	joins := s.Present().ControlPlanes().Where(func(h *survey.Host) bool {
		_, member := s.Remains(h)
		return !s.IsMember(h) && member != nil
	})
	switch minors := release.MinorsBetween(from, to); {
	case minors < 0:
		return refuse("name the version that it runs; the way back is a restore", "that is an older minor version")
	case minors > 1:
		return refuse("list a bundle for each minor between under upgradePath, or go one at a time", "that skips a minor version")
	case !p.StoresVersion() || p.Move == nodeupgrade.Revert:
		return nil
	case slices.ContainsFunc(s.Unlisted(), render.IsControlPlane):
		return refuse("list every control plane", "a control plane that is not in the file would stay behind")
	case leaves && p.finalizing():
		return refuse("the trial is being ended already, so take its `state: absent` away and apply; remove it afterwards", "a control plane is to be removed too")
	case leaves:
		return refuse("remove it first, and change the version afterwards", "a control plane is to be removed too")
	case len(joins) > 0 && p.etcdPatch() != "":
		return refuse("finish that join first, and change the version afterwards", joins[:1].Labels()+" is in etcd, but has not finished its join")
	}
	kept := s.Members().Where(func(h *survey.Host) bool { return h.Bundle == "" && release.Differ(h.Facts.Kubelet, to) })
	if len(kept) == 0 || p.holdsBack() {
		return nil
	}
	stays := finding.Warnf(versionFinding, "there is no bundle, so the kubelet stays at its version").
		Next("afterwards install kubelet %s there and apply again, which drains each node and restarts it", to)
	return finding.List{survey.About(stays, kept...)}
}
