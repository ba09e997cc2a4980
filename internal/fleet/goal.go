package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/release"
	"slipway/internal/render"
)

const (
	hostFinding    = "FleetHost"
	versionFinding = "FleetVersion"
)

// goal is what the file asks for, completed with what the cluster has.
type goal struct {
	version string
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
	return slices.Concat(found, s.refuseNodes(), s.refuseUpgrade())
}

// decideWithoutAPI lets a change that was cut off while it had the API server down be finished.
func (s *state) decideWithoutAPI() finding.List {
	if len(s.interrupted()) == 0 {
		return finding.List{finding.Errorf("APIUnreachable", "%s is in a cluster, but no control plane of the file answers for it", labels(filter(s.hosts, s.isMember)[:1])).
			Quoting(s.cluster.silence...).
			Next("list the cluster's control planes; see `slipway doctor -f %s`; their sshd must allow TCP forwarding", s.file.Name)}
	}
	found := s.chooseVersion()
	s.chooseConfig()
	s.goal.partial = true
	return found
}

func (s *state) interrupted() []*host {
	return filter(s.serving(), func(h *host) bool { return h.facts.Began(task.Upgrade) || h.facts.Began(task.Configure) })
}

// running is the cluster's version, or "" while there is no cluster to tell.
func (s *state) running() string {
	if s.cluster == nil || s.cluster.spec == nil {
		return ""
	}
	return s.cluster.spec.Cluster.KubernetesVersion
}

func (s *state) chooseVersion() (found finding.List) {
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
	return nil
}

// chooseConfig keeps a cluster's endpoint unless the file names another: every node would have to move.
func (s *state) chooseConfig() {
	g := &s.goal
	var stored config.Spec
	if s.running() != "" {
		stored = *s.cluster.spec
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
	if s.file.Settings != nil || g.balancerImage != stored.Settings.LoadBalancerImage {
		settings.LoadBalancerImage = g.balancerImage
		g.settings = &settings
	}
}

// toUpgrade are the control planes that do not run the goal's version, those that have begun first.
func (s *state) toUpgrade() []*host {
	members := inFront(controlPlanes(s.members()), func(h *host) bool { return h.facts.Began(task.Upgrade) || !differ(h.facts.APIServer, s.goal.version) })
	return filter(members, func(h *host) bool {
		return h.facts.Began(task.Upgrade) || differ(h.facts.APIServer, s.goal.version) || h == members[0] && differ(s.running(), s.goal.version)
	})
}

// differ passes over what vendors add to a version.
func differ(a, b string) bool {
	order, known := release.Compare(a, b)
	return known && order != 0
}

// needsKubelet reports a node that can be given the goal's kubelet, and does not run it yet.
func (s *state) needsKubelet(h *host) bool {
	stale := differ(s.nodeNamed(h.facts.Name).Status.NodeInfo.KubeletVersion, s.goal.version)
	if differ(h.facts.Kubelet, s.goal.version) {
		return h.Bundle != ""
	}
	return stale
}

// upgradeUnderway reports nodes between two versions, whose files cannot be compared with any config.
func (s *state) upgradeUnderway() bool {
	return slices.ContainsFunc(s.members(), func(h *host) bool {
		return h.facts.Began(task.Upgrade) || differ(h.facts.APIServer, s.running()) ||
			!differ(s.running(), s.goal.version) && s.nodeNamed(h.facts.Name) != nil && s.needsKubelet(h)
	})
}

// refuseHosts finds the machines that are not what their lines say.
func (s *state) refuseHosts() (found finding.List) {
	refuse := func(h *host, remedy, format string, args ...any) {
		found = append(found, about(finding.Errorf(hostFinding, format, args...).At(h.place).Next("%s", remedy), h))
	}
	const anew = "correct the line; or mark it `state: absent`, apply, and then list it as you want it"
	named := map[string]*host{}
	for _, h := range s.present() {
		switch facts, twin := h.facts, named[h.facts.Name]; {
		case facts.Joined && !s.trusts(h):
			refuse(h, "check the address; if that cluster can spare it, run `slipway reset` there", "it is a node of another cluster than %s", labels(filter(s.hosts, s.isMember)))
		case facts.Joined && h.ControlPlane() != (facts.Endpoint != nil):
			refuse(h, anew, "it is a node already, but no %s, and a role cannot change in place", h.Role)
		case facts.Joined && h.Name != "" && h.Name != facts.Name:
			refuse(h, anew, "it is the node %s already, and a name cannot change in place", facts.Name)
		case facts.Began(task.Init) && h != s.founder():
			refuse(h, "run `slipway reset` there", "it has begun to found a cluster of its own")
		case twin != nil:
			refuse(h, "give one of them a name; if they are one machine, list it once", "its node would be called %s, as that of %s", facts.Name, twin.label())
		}
		named[h.facts.Name] = h
	}
	return found
}

// refuseNodes compares the lines with the cluster's Nodes and etcd's members.
func (s *state) refuseNodes() (found finding.List) {
	for _, h := range s.hosts {
		add := func(f finding.Finding) { found = append(found, about(f.At(h.place), h)) }
		node := s.nodeNamed(h.facts.Name)
		switch {
		case h.absent():
			if sign := s.signOfLife(h); sign != "" {
				add(finding.Errorf(hostFinding, "it cannot be reset over SSH, but %s", sign).Quoting(fmt.Sprint(cmp.Or(h.unreachable, errNoNode))).
					Next("mend the SSH login, or switch the machine off; one that has just died is given up within a minute"))
			}
		case h.facts.Joined && node == nil:
			add(finding.Errorf("NodeMissing", "the cluster has no Node %s", h.facts.Name).Next("restart its kubelet, which registers it again"))
		case !h.facts.Joined && !h.facts.Began(task.Join) && s.leftBehind(h):
			add(finding.Errorf(hostFinding, "it is not a node, but the cluster still has one of its name or address").
				Next("if it replaces that one, mark it `state: absent`, apply, and take the mark away; otherwise give it another name"))
		}
	}
	for _, node := range s.unlisted() {
		found = append(found, finding.Warnf("FleetUnlisted", "the node %s is not in the file, and is left as it is", node.Name).
			Next("list it to keep it in step; to remove it, list it with `name: %s` and `state: absent`", node.Name))
	}
	return found
}

var errNoNode = errors.New("the machine at that address is not that node")

// signOfLife says why an absent host that cannot be reset must not be taken for dead.
func (s *state) signOfLife(h *host) string {
	switch node, member := s.remains(h); {
	case s.trusts(h):
	case member != nil && member.Problem == "":
		return "its etcd member works"
	case member == nil && node != nil && isReady(node) && !slices.Contains(addressesOf(node), h.facts.Address):
		return "its Node is Ready"
	}
	return ""
}

// leftBehind reports a Node or an etcd member that is in a newcomer's way, and that no absent line removes.
func (s *state) leftBehind(h *host) bool {
	node, members := s.nodeNamed(h.facts.Name), filter(s.cluster.etcd, func(m etcd.MemberHealth) bool {
		return m.Name == h.facts.Name || slices.Contains(peerHosts(m.Member), h.facts.Address)
	})
	for _, gone := range s.dead() {
		itsNode, itsMember := s.remains(gone)
		if itsNode == node {
			node = nil
		}
		members = filter(members, func(m etcd.MemberHealth) bool { return itsMember == nil || m.ID != itsMember.ID })
	}
	return node != nil || len(members) > 0
}

func (s *state) refuseUpgrade() (found finding.List) {
	from, to := s.running(), s.goal.version
	refuse := func(remedy, why string) {
		found = append(found, finding.Errorf(versionFinding, "the cluster cannot go from %s to %s: %s", from, to, why).
			At(cmp.Or(s.file.Place(config.ClusterKind, "kubernetesVersion"), s.present()[0].bundled.place)).Next("%s", remedy))
	}
	switch minors := release.MinorsBetween(from, to); {
	case minors < 0:
		refuse("name the version that it runs; the way back is a restore", "that is an older minor version")
	case minors > 1:
		refuse("go one minor version at a time", "that skips a minor version")
	case !differ(from, to):
		return nil
	case slices.ContainsFunc(s.unlisted(), render.IsControlPlane):
		refuse("list every control plane", "a control plane that is not in the file would stay behind")
	case slices.ContainsFunc(s.serving(), (*host).absent):
		refuse("remove it first, and change the version afterwards", "a control plane is to be removed too")
	}
	if kept := filter(s.members(), func(h *host) bool { return h.Bundle == "" && differ(h.facts.Kubelet, to) }); len(kept) > 0 && len(found) == 0 {
		found = append(found, about(finding.Warnf(versionFinding, "there is no bundle, so the kubelet stays at its version").
			Next("afterwards install kubelet %s there and apply again, which drains each node and restarts it", to), kept...))
	}
	return found
}
