package survey

import (
	"fmt"
	"maps"
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/render"
)

// HostFinding names a machine that is not what its line says.
const HostFinding = "FleetHost"

// CheckHosts finds the machines that are not what their lines say.
func (s *Snapshot) CheckHosts() (found finding.List) {
	const anew = "correct the line; or mark it `state: absent`, apply, and then list it as you want it"
	const joinAgain = "mark it `state: absent`, apply, and take the mark away"
	rotating := s.Rotation().Underway()
	named := map[string]*Host{}
	for _, h := range s.Present() {
		refuse := func(remedy, format string, args ...any) {
			found = append(found, About(finding.Errorf(HostFinding, format, args...).At(h.Place).Next("%s", remedy), h))
		}
		facts, twin := h.Facts, named[h.Facts.Name]
		abandoned := s.AbandonedOn(h)
		switch {
		case h.Line.Arch != "" && h.Line.Arch != h.Arch:
			refuse("correct its arch, and give it a bundle for "+h.Arch, "it is %s, and the file says %s", h.Arch, h.Line.Arch)
		case facts.EtcdHost:
			refuse("correct the line; or give it `role: etcd`, mark it `state: absent`, apply, and then list it as you want it",
				"it is an etcd host already, and a role cannot change in place")
		case facts.Joined && !s.Trusts(h):
			refuse("check the address; if that cluster can spare it, run `slipway reset` there",
				"it is a node of another cluster than %s", s.Hosts.Where(s.IsMember).Labels())
		case facts.Joined && s.Answers() && !rotating && !s.Cluster.Identity.SharesCA(facts.Cluster):
			refuse(joinAgain, "it does not have the cluster's CA, since it missed a rotation or a restore")
		case abandoned != nil && !abandoned.Accepted:
			refuse(joinAgain, "its kubelet has switched to a CA that the cluster does not have, as after a restore from before a rotation")
		case abandoned != nil && !s.Stranded().Has(h):
			refuse("run `slipway apply` for the whole fleet", "it trusts a CA that the cluster does not have, as after a restore from before a rotation")
		case s.MissedRestore(h):
			refuse("run `slipway reset` there; `slipway apply` then joins it again", "its API server looks for the etcd that a restore has replaced")
		case s.DialsNoMember(h):
			refuse("`slipway etcd recover` sends it to the members", "its API server knows none of etcd's members")
		case s.HasLostItsMember(h):
			refuse("`slipway etcd recover` joins it again", "it is a control plane, but etcd no longer has its member")
		case facts.Joined && h.ControlPlane() != (facts.Endpoint != nil):
			refuse(anew, "it is a node already, but no %s, and a role cannot change in place", h.Role)
		case facts.Joined && h.Name != "" && h.Name != facts.Name:
			refuse(anew, "it is the node %s already, and a name cannot change in place", facts.Name)
		case facts.Began(node.Init) && h != s.Founder():
			refuse("run `slipway reset` there", "it has begun to found a cluster of its own")
		case twin != nil:
			refuse("give one of them a name; if they are one machine, list it once", "its node would be called %s, as that of %s", facts.Name, twin.Label())
		}
		named[facts.Name] = h
	}
	return slices.Concat(found, s.checkEtcdHosts(), s.checkAbsentFounders())
}

// checkAbsentFounders keeps a second cluster from being founded beside one that an interrupted run has left running.
func (s *Snapshot) checkAbsentFounders() (found finding.List) {
	for _, h := range s.Hosts.Except((*Host).Present) {
		if s.Cluster == nil && h.Facts.Began(node.Init) {
			begun := finding.Errorf(HostFinding, "it is marked absent, but has begun to found the cluster").At(h.Place).
				Next("run `slipway reset` there; or take the mark away, and let it finish")
			found = append(found, About(begun, h))
		}
	}
	return found
}

// CheckNodes compares the lines with the cluster's Nodes and etcd's members.
func (s *Snapshot) CheckNodes() (found finding.List) {
	for _, h := range append(s.EtcdHosts.Except((*Host).Present), s.Hosts...) {
		add := func(f finding.Finding) { found = append(found, About(f.At(h.Place), h)) }
		switch {
		case h.Absent() && h.Etcd() && h.RunsEtcdService():
			add(finding.Errorf(HostFinding, "it cannot leave while its member of etcd is a service").
				Next("take its `state: absent` away, and mark it once the cluster is converted"))
		case h.Absent():
			if sign := s.signOfLife(h); sign != "" {
				cause := "the machine at that address is not that node"
				if h.Unreachable != nil {
					cause = h.Unreachable.Error()
				}
				add(finding.Errorf(HostFinding, "it cannot be reset over SSH, but %s", sign).Quoting(cause).
					Next("mend the SSH login, or switch the machine off; one that has just died is given up within a minute"))
			}
		case h.Facts.Joined && s.Node(h.Facts.Name) == nil && s.IsBeingRemade(h.Facts.Name):
			add(finding.Errorf("NodeMissing", "a run has deleted the Node %s, and has not made it anew yet", h.Facts.Name).Next("run `slipway apply`"))
		case h.Facts.Joined && s.Node(h.Facts.Name) == nil:
			add(finding.Errorf("NodeMissing", "the cluster has no Node %s", h.Facts.Name).Next("restart its kubelet, which registers it again"))
		case !h.Facts.Joined && !h.Facts.Began(node.Join) && s.isInTheWay(h) && !s.OutlivedByItsNode(h):
			add(finding.Errorf(HostFinding, "it is not a node, but the cluster still has one of its name or address").
				Next("if it replaces that one, mark it `state: absent`, apply, and take the mark away; otherwise give it another name"))
		}
	}
	for _, other := range s.Unlisted() {
		found = append(found, finding.Warnf("FleetUnlisted", "the node %s is not in the file, and is left as it is", other.Name).
			Next("list it to keep it in step; to remove it, list it with `name: %s` and `state: absent`", other.Name))
	}
	return found
}

// CheckStranded names the nodes that know none of the control planes which run.
func (s *Snapshot) CheckStranded() finding.List {
	stranded := s.Stranded()
	if len(stranded) == 0 {
		return nil
	}
	cutOff := finding.Errorf(HostFinding, "its balancer lists no control plane that runs").Next("run `slipway apply`")
	return finding.List{About(cutOff, stranded...)}
}

const nodeIsReady = "its Node is Ready"

// signOfLife says why an absent host that cannot be reset must not be taken for dead.
func (s *Snapshot) signOfLife(h *Host) string {
	own, member := s.Remains(h)
	switch {
	case s.Trusts(h) || s.Cluster.silent.Has(h):
	case member != nil && member.Problem == "":
		return "its etcd member works"
	case member == nil && own != nil && render.IsReady(own) && !slices.Contains(Addresses(own), h.Facts.Address):
		return nodeIsReady
	}
	return ""
}

// OutlivedByItsNode reports a blank control plane of which the cluster has only the Node, as after a restore and a reset.
// That Node has this host's name and address, so it cannot be another machine's.
func (s *Snapshot) OutlivedByItsNode(h *Host) bool {
	own := s.Node(h.Facts.Name)
	if own == nil || h.Facts.Joined || h.Facts.Began(node.Join) || !h.ControlPlane() || !render.IsControlPlane(*own) {
		return false
	}
	return slices.Contains(Addresses(own), h.Facts.Address) && s.IsOutsideEtcd(s.Cluster.Etcd, h)
}

// isInTheWay reports a Node or an etcd member that has a newcomer's name or address, and that no absent line removes.
func (s *Snapshot) isInTheWay(h *Host) bool {
	own := s.Node(h.Facts.Name)
	members := slices.DeleteFunc(slices.Clone(s.Cluster.Etcd), func(m etcd.MemberHealth) bool {
		movesAway := s.Placed().Any(func(other *Host) bool { return other.Moves() && other.runsMember(m) })
		return m.Name != h.Facts.Name && (movesAway || !slices.Contains(PeerHosts(m.Member), h.Facts.Address))
	})
	for _, gone := range s.Dead() {
		itsNode, itsMember := s.Remains(gone)
		if itsNode == own {
			own = nil
		}
		members = slices.DeleteFunc(members, func(m etcd.MemberHealth) bool { return itsMember != nil && m.ID == itsMember.ID })
	}
	return own != nil || len(members) > 0
}

// CheckFiles reports the files that the control planes' flags name, that the fleet does not list, and that differ between them.
func (s *Snapshot) CheckFiles() (found finding.List) {
	copies := map[string]map[string]Hosts{}
	for _, h := range s.Members().ControlPlanes() {
		for file, hash := range h.Facts.NamedFiles {
			if h.Files.Has(file) {
				continue
			}
			if copies[file] == nil {
				copies[file] = map[string]Hosts{}
			}
			copies[file][hash] = append(copies[file][hash], h)
		}
	}
	for _, file := range slices.Sorted(maps.Keys(copies)) {
		if len(copies[file]) < 2 {
			continue
		}
		var groups []string
		for _, hosts := range copies[file] {
			groups = append(groups, fmt.Sprint("one version on ", hosts.Labels()))
		}
		slices.Sort(groups)
		found = append(found, finding.Warnf("FilesDiffer", "%s differs between the control planes", file).Quoting(groups...).
			Next("list the right one under files, with role: control-plane, and apply"))
	}
	return found
}
