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
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
	"slipway/internal/render"
)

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
	case member == nil && node != nil && render.IsReady(node) && !slices.Contains(addressesOf(node), h.facts.Address):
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
	from, to := s.running(), s.goal.programs()
	refuse := func(remedy, why string) {
		found = append(found, finding.Errorf(versionFinding, "the cluster cannot go from %s to %s: %s", from, to, why).
			At(cmp.Or(s.file.Place(config.ClusterKind, "kubernetesVersion"), s.present()[0].bundled.place)).Next("%s", remedy))
	}
	switch minors := release.MinorsBetween(from, to); {
	case minors < 0:
		refuse("name the version that it runs; the way back is a restore", "that is an older minor version")
	case minors > 1:
		refuse("list a bundle for each minor between under upgradePath, or go one at a time", "that skips a minor version")
	case !s.storesVersion() || s.goal.move == upgrade.Revert:
		return nil
	case slices.ContainsFunc(s.unlisted(), render.IsControlPlane):
		refuse("list every control plane", "a control plane that is not in the file would stay behind")
	case slices.ContainsFunc(s.serving(), (*host).absent):
		refuse("remove it first, and change the version afterwards", "a control plane is to be removed too")
	}
	if kept := filter(s.members(), func(h *host) bool { return h.Bundle == "" && release.Differ(h.facts.Kubelet, to) }); len(kept) > 0 && len(found) == 0 && !s.goal.holdsBack() {
		found = append(found, about(finding.Warnf(versionFinding, "there is no bundle, so the kubelet stays at its version").
			Next("afterwards install kubelet %s there and apply again, which drains each node and restarts it", to), kept...))
	}
	return found
}
