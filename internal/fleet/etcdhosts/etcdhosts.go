// Package etcdhosts is the part of a fleet's apply that is about where etcd runs: on the control planes, or on hosts of its own.
//
// Every move has the same order. The new members join, one at a time. Then each API server turns to them, as a change of its settings.
// Only then do the old members leave.
package etcdhosts

import (
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/node"
	"slipway/internal/render"
)

// Finding names what stands in the way of a move.
const Finding = "EtcdMove"

// Planner plans the etcd hosts' part of one plan. Its zero value has nothing to do.
type Planner struct {
	// Place is where the API servers are to find etcd. It is nil if that stays as it is.
	Place *config.EtcdPlace

	fleet    *survey.Snapshot
	versions *upgrade.Planner
	// describe gives a host's config, as it cannot ask the cluster.
	describe func(*survey.Host) agent.Newcomer

	// staying are the etcd hosts that have their member and keep it.
	staying survey.Hosts
	// joining get a member: etcd hosts on the way out, and control planes on the way back.
	joining survey.Hosts
	// retiring are the control planes that give up their member, and leaving the etcd hosts that are reset.
	retiring, leaving survey.Hosts
	// abandoned are learners from a move that the file no longer asks for.
	abandoned etcd.Health

	previews map[*survey.Host]preview
}

// Choose works out where etcd is to be. It asks no host. With onlySettings, other work must be finished before a member may come or go.
func Choose(s *survey.Snapshot, versions *upgrade.Planner, onlySettings bool) (*Planner, finding.List) {
	p := &Planner{fleet: s, versions: versions, previews: map[*survey.Host]preview{}}
	present := s.EtcdHosts.Where((*survey.Host).Present)
	switch {
	case s.Cluster == nil:
		p.joining = present
		p.Place = placeOn(present, nil)
		return p, nil
	case !s.Answers():
		p.Place = placeOfResume(s, present)
		return p, nil
	case s.Cluster.Spec.ForeignEtcd() && s.Fleet.ConvertFrom != "" && (s.All().Any((*survey.Host).RunsEtcdService) || present.Except(s.IsEtcdHost) != nil):
		// The conversion takes the services over first, and refuses any other new host.
		return p, nil
	case s.Cluster.Spec.ForeignEtcd() && present.Except(s.IsEtcdHost) != nil:
		foreign := finding.Errorf(Finding, "the cluster's etcd is run by someone else, so it cannot move to this host").
			Next("remove the line; to take over the etcd that Kubespray runs, write the file with `slipway adopt --convert`")
		return p, finding.List{survey.About(foreign, present.Except(s.IsEtcdHost)...)}
	case s.Cluster.Etcd == nil:
		return p, nil
	}
	p.staying = present.Where(s.EtcdVoters().Has)
	strangers := p.strangers()
	if len(s.EtcdHosts) == 0 || onlySettings {
		return p, p.warnOfUnlisted(strangers)
	}

	p.leaving = s.EtcdHosts.Except((*survey.Host).Present).Where(s.IsEtcdHost)
	controlPlanes := s.Serving().Where(s.Working().Has)
	switch hosted := s.Cluster.Spec.HostedEtcd(); {
	case len(present) > 0 || hosted && len(strangers) > 0:
		p.joining = present.Except(p.staying.Has)
		p.retiring = controlPlanes.Where(func(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 || h.Facts.Retiring })
		p.Place = placeOn(present, strangers)
	case hosted || len(p.leaving) > 0:
		p.joining = controlPlanes.Except(s.Votes)
		p.Place = &config.EtcdPlace{}
	}
	p.findAbandoned()
	return p, slices.Concat(p.warnOfUnlisted(strangers), p.check(strangers))
}

// placeOn is nil without a host. The endpoints are sorted, so that the order of the file's lines restarts nothing.
func placeOn(hosts survey.Hosts, strangers etcd.Health) *config.EtcdPlace {
	var endpoints []string
	for _, h := range hosts {
		if len(h.Facts.ClientURLs) > 0 {
			endpoints = append(endpoints, h.Facts.ClientURLs[0])
		} else {
			endpoints = append(endpoints, config.EtcdClientURL(h.Facts.Address))
		}
	}
	for _, member := range strangers {
		if !member.Learner && member.Started() {
			endpoints = append(endpoints, member.ClientURLs[0])
		}
	}
	if endpoints == nil {
		return nil
	}
	slices.Sort(endpoints)
	return &config.EtcdPlace{Endpoints: endpoints}
}

// placeOfResume lets a change that had the only API server down go on to the members that have joined for it.
func placeOfResume(s *survey.Snapshot, present survey.Hosts) *config.EtcdPlace {
	lacksMember := func(h *survey.Host) bool { return len(h.Facts.PeerURLs) == 0 }
	switch {
	case len(present) > 0 && !present.Any(lacksMember):
		return placeOn(present, nil)
	case len(present) == 0 && len(s.EtcdHosts) > 0 && !s.Serving().Any(lacksMember):
		return &config.EtcdPlace{}
	}
	return nil
}

// memberAt also finds the learner of a join that was cut off before its host had a manifest.
func (p *Planner) memberAt(h *survey.Host) (etcd.MemberHealth, bool) {
	health := p.fleet.Cluster.Etcd
	if member, err := p.fleet.MemberOf(health, h); err == nil {
		return member, true
	}
	at := slices.IndexFunc(health, func(m etcd.MemberHealth) bool { return slices.Contains(survey.PeerHosts(m.Member), h.Facts.Address) })
	if at < 0 {
		return etcd.MemberHealth{}, false
	}
	return health[at], true
}

// strangers are the members for which no line of the file stands.
func (p *Planner) strangers() etcd.Health {
	listed := map[etcd.ID]bool{}
	for _, h := range slices.Concat(p.fleet.Hosts.ControlPlanes(), p.fleet.EtcdHosts, p.fleet.Skipped) {
		if member, found := p.memberAt(h); found {
			listed[member.ID] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(p.fleet.Cluster.Etcd), func(m etcd.MemberHealth) bool { return listed[m.ID] })
}

func (p *Planner) warnOfUnlisted(strangers etcd.Health) (found finding.List) {
	if !p.fleet.Cluster.Spec.HostedEtcd() {
		return nil
	}
	for _, member := range strangers {
		found = append(found, finding.Warnf("FleetUnlisted", "the host of the etcd member %s is not in the file, and is left as it is", member.Label()).
			Next("list %s with `role: etcd` to keep it in step; to remove it, add `state: absent`", strings.Join(survey.PeerHosts(member.Member), ", ")))
	}
	return found
}

// findAbandoned finds the learners of hosts that are not to join. etcd allows one learner, so they go first.
func (p *Planner) findAbandoned() {
	for _, h := range slices.Concat(p.leaving, p.fleet.Hosts.ControlPlanes().Where(p.fleet.Trusts).Except(p.joining.Has)) {
		member, found := p.memberAt(h)
		known := slices.ContainsFunc(p.abandoned, func(other etcd.MemberHealth) bool { return other.ID == member.ID })
		if found && member.Learner && !known && p.Moves() {
			p.abandoned = append(p.abandoned, member)
		}
	}
}

// Moves reports that a member is to come or to go.
func (p *Planner) Moves() bool { return len(p.joining)+len(p.retiring)+len(p.leaving) > 0 }

// check says what speaks against the move.
func (p *Planner) check(strangers etcd.Health) (found finding.List) {
	s := p.fleet
	refuse := func(remedy, why string) finding.List {
		return finding.List{finding.Errorf(Finding, "etcd's members cannot move: %s", why).Next("%s", remedy)}
	}
	changesVersion := p.versions.StoresVersion()
	halfJoined := s.Newcomers().ControlPlanes().Where(func(h *survey.Host) bool { return h.Facts.Began(node.Join) })
	switch {
	case changesVersion && len(strangers) > 0 && s.Cluster.Spec.HostedEtcd():
		return finding.List{finding.Errorf(Finding, "an etcd host that is not in the file would stay behind in the upgrade").Next("list every etcd host")}
	case !p.Moves():
		return nil
	case changesVersion:
		return refuse("move them first, and change the version afterwards", "the cluster's version is to change too")
	case s.All().Any(func(h *survey.Host) bool { return h.LeftOut }):
		return refuse("run `slipway apply` for the whole fleet", "--hosts and --pool leave hosts out, and every API server must follow")
	case slices.ContainsFunc(s.Unlisted(), render.IsControlPlane):
		return refuse("list every control plane", "the API server of a control plane that is not in the file would lose its etcd")
	case len(strangers) > 0 && !s.Cluster.Spec.HostedEtcd():
		return refuse("list its host; if that is gone for good, run `"+etcd.RemoveCommand("slipway", strangers[0].Member)+"`",
			"the member "+strangers[0].Label()+" belongs to no host of the file")
	case len(halfJoined) > 0:
		return refuse("mark it `state: absent`, apply, and take the mark away", halfJoined.Labels()+" has not finished its join")
	}
	for _, h := range p.joining.Where((*survey.Host).Etcd).Except(s.IsEtcdHost) {
		if member, taken := p.memberAt(h); taken && !p.isForgotten(member) {
			inTheWay := finding.Errorf(survey.HostFinding, "it has no etcd data, but etcd still has a member of its name or address").At(h.Place).
				Next("if it replaces that one, mark it `state: absent`, apply, and take the mark away; otherwise give it another name")
			found = append(found, survey.About(inTheWay, h))
		}
	}
	return found
}

// isForgotten reports the member of a dead host, which the plan removes first.
func (p *Planner) isForgotten(member etcd.MemberHealth) bool {
	return p.fleet.Dead().Any(func(h *survey.Host) bool {
		_, own := p.fleet.Remains(h)
		return own != nil && own.ID == member.ID
	})
}
