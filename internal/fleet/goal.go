package fleet

import (
	"cmp"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
)

const (
	hostFinding    = "FleetHost"
	versionFinding = "FleetVersion"
)

// goal is what the file asks for, completed with what the cluster has.
type goal struct {
	// version is the one that this plan leads to. path lists it and those after it, in an upgrade across several minors.
	version string
	path    []string
	// trial is the version of the programs that are to emulate it, and move what this plan does about a trial.
	trial string
	move  upgrade.Trial
	// balanced means that each node reaches the API through a balancer of its own.
	balanced bool
	// balancerImage is empty for the default.
	balancerImage string
	// cluster and settings are nil where the stored documents stay. wholeCluster is never left open.
	cluster      *config.ClusterConfiguration
	settings     *config.Settings
	wholeCluster config.ClusterConfiguration
	// partial means that half-done work must be finished before the rest can be planned.
	partial bool
}

// decide sets the goal, and says what speaks against it.
func (s *state) decide() finding.List {
	if found := s.refuseHosts(); len(found) > 0 {
		return found
	}
	if c := s.cluster; c != nil && c.lead == nil {
		return s.decideWithoutAPI()
	}
	found := s.chooseVersion()
	if found.Err() != nil {
		return found
	}
	s.chooseConfig()
	if s.cluster == nil {
		return found
	}
	s.goal.partial = s.upgradeUnderway()
	return slices.Concat(found, s.refuseNodes(), s.refuseUpgrade(), s.refuseTrial())
}

// keepAsItIs is the goal of a verb that changes no config. It needs a cluster that answers.
func (s *state) keepAsItIs() finding.List {
	found := s.needCluster()
	if found == nil {
		s.goal = goal{version: s.running(), trial: s.storedTrial(), balanced: s.wasBalanced()}
		s.goal.wholeCluster, _ = s.cluster.spec.OwnDocuments()
	}
	return found
}

// decideWithoutAPI lets a change that was cut off while it had the API server down be finished.
func (s *state) decideWithoutAPI() finding.List {
	found := s.chooseVersion()
	if len(s.interrupted()) == 0 {
		return s.needCluster()
	}
	s.chooseConfig()
	s.goal.partial = true
	return found
}

// needCluster is empty when there is a cluster, and its API answers.
func (s *state) needCluster() finding.List {
	switch {
	case s.cluster == nil:
		return finding.List{finding.Errorf(hostFinding, "no host that answers is a node of a cluster").Next("`slipway apply -f %s` builds it", s.file.Name)}
	case s.cluster.lead == nil:
		return finding.List{finding.Errorf("APIUnreachable", "%s is in a cluster, but no control plane of the file answers for it", labels(filter(s.hosts, func(h *host) bool { return h.facts.Joined })[:1])).
			Quoting(s.cluster.silence...).
			Next("list the cluster's control planes; see `slipway doctor -f %s`; their sshd must allow TCP forwarding", s.file.Name)}
	}
	return nil
}

func (s *state) interrupted() []*host {
	return filter(s.serving(), func(h *host) bool {
		return h.facts.Began(task.Upgrade) || h.facts.Began(task.Configure) || s.goal.move == upgrade.Revert && h.facts.Emulates != ""
	})
}

// running is the cluster's version, or "" while there is no cluster to tell.
func (s *state) running() string {
	if s.cluster == nil || s.cluster.spec == nil {
		return ""
	}
	return s.cluster.spec.Cluster.KubernetesVersion
}

func (s *state) chooseVersion() (found finding.List) {
	s.useOwnBundles()
	var asked string
	if s.file.Cluster != nil {
		asked, _ = release.Normalize(s.file.Cluster.KubernetesVersion)
	}
	bundles := filter(s.present(), func(h *host) bool { return h.Bundle != "" })
	for _, h := range bundles {
		if asked = cmp.Or(asked, h.bundled.version); asked != h.bundled.version {
			return finding.List{finding.Errorf(versionFinding, "%s holds Kubernetes %s, and the fleet is to run %s", h.Bundle, h.bundled.version, asked).
				At(h.bundled.place).Next("make a bundle of %s, or leave kubernetesVersion out, which means the bundle's", asked)}
		}
	}
	first := controlPlanes(s.present())[0]
	if s.goal.version = cmp.Or(asked, s.running(), first.facts.APIServer, first.facts.Kubelet); s.goal.version == "" {
		return finding.List{about(finding.Errorf(versionFinding, "there is no kubelet, and no bundle to install one from").At(first.place).
			Next("make one with `slipway bundle create -o FILE.tar`, and name it in bundle"), first)}
	}
	if s.cluster == nil {
		return nil
	}
	s.chooseTrial()
	return s.choosePath()
}

// chooseConfig keeps a cluster's endpoint unless the file names another: every node would have to move.
func (s *state) chooseConfig() {
	g := &s.goal
	var stored config.Spec
	if s.running() != "" {
		stored = *s.cluster.spec
		stored.Cluster, _ = stored.OwnDocuments()
	}
	g.wholeCluster = *cmp.Or(s.file.Cluster, &stored.Cluster)
	whole := &g.wholeCluster
	whole.KubernetesVersion = g.version
	whole.ControlPlaneEndpoint = cmp.Or(whole.ControlPlaneEndpoint, stored.Cluster.ControlPlaneEndpoint)
	if several := len(controlPlanes(s.newcomers()))+len(s.serving()) > 1; several && whole.ControlPlaneEndpoint == "" {
		whole.ControlPlaneEndpoint = config.BalancerEndpoint
	}
	if s.file.Cluster != nil || s.cluster == nil || s.running() != "" && whole.ControlPlaneEndpoint != stored.Cluster.ControlPlaneEndpoint {
		g.cluster = whole
	}
	if g.balanced = whole.ControlPlaneEndpoint == config.BalancerEndpoint; !g.balanced {
		return
	}
	settings := *cmp.Or(s.file.Settings, &stored.Settings)
	g.balancerImage = cmp.Or(s.fleet.LoadBalancer.Image, settings.LoadBalancerImage, stored.Settings.LoadBalancerImage,
		controlPlanes(s.present())[0].bundled.balancerImage)
	if !stored.Balanced() {
		g.balancerImage = cmp.Or(g.balancerImage, (&config.Spec{Cluster: *whole}).MirroredBalancerImage())
	}
	if s.file.Settings != nil || g.balancerImage != stored.Settings.LoadBalancerImage {
		settings.LoadBalancerImage = g.balancerImage
		g.settings = &settings
	}
}

// toUpgrade are the control planes that do not run the goal's version, those that have begun first.
func (s *state) toUpgrade() []*host {
	members := inFront(inFront(controlPlanes(s.members()), (*host).chosen), func(h *host) bool {
		return h.facts.Began(task.Upgrade) || h.runs(s.goal.version, s.goal.trial)
	})
	return filter(members, func(h *host) bool {
		return h.facts.Began(task.Upgrade) || !h.runs(s.goal.version, s.goal.trial) || h == members[0] && s.storesVersion()
	})
}

// runs reports a worker, or a control plane at this version and with this trial.
func (h *host) runs(version, trial string) bool {
	return h.facts.APIServer == "" || !release.Differ(h.facts.APIServer, cmp.Or(trial, version)) && (h.facts.Emulates != "") == (trial != "")
}

// storesVersion reports that the cluster's stored config does not have the goal's version or trial yet.
func (s *state) storesVersion() bool {
	return release.Differ(s.running(), s.goal.version) || s.storedTrial() != s.goal.trial
}

// needsKubelet reports a node that can be given the goal's kubelet, and does not run it yet.
func (s *state) needsKubelet(h *host) bool {
	if s.keepsKubelet(h) {
		return false
	}
	stale := release.Differ(s.nodeNamed(h.facts.Name).Status.NodeInfo.KubeletVersion, s.goal.version)
	if release.Differ(h.facts.Kubelet, s.goal.version) {
		return h.Bundle != ""
	}
	return stale
}

// upgradeUnderway reports nodes between two versions, whose files cannot be compared with any config.
func (s *state) upgradeUnderway() bool {
	return slices.ContainsFunc(s.members(), func(h *host) bool {
		return h.facts.Began(task.Upgrade) || !h.runs(s.running(), s.storedTrial()) ||
			!release.Differ(s.running(), s.goal.version) && s.nodeNamed(h.facts.Name) != nil && s.needsKubelet(h)
	})
}
