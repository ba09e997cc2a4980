// Package upkeep is the small verbs of a fleet's control planes and etcd hosts, which need no API server: renewals, and the care of etcd.
package upkeep

import (
	"context"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/pki"
)

// Renew renews the certificates of each etcd host and control plane in turn. It stops at the first that fails.
func Renew(ctx context.Context, file *config.File, options engine.Options, task agent.Renew) error {
	return onControlPlanes(ctx, file, options, condition.Renew, func(s *survey.Snapshot, hosts survey.Hosts) engine.Plan {
		var plan engine.Plan
		filesOnly := task
		filesOnly.Restart, filesOnly.ExtendCAs = false, false
		renewFiles := func(h *survey.Host) engine.Step {
			return engine.NewStep("renew", "renew its certificates, and restart nothing").Doing(engine.Perform(renewalOn(h, filesOnly)))
		}
		hosts = holdersOf(task.Only, hosts)

		// A restart waits for etcd's quorum, which needs new certificates on the other members too. etcd takes them up while it runs.
		if task.Restart && !task.IfDue && len(hosts) > 1 && s.Cluster.Lead == nil {
			plan.Add(hosts, 1, renewFiles)
		}
		plan.Add(hosts, 1, func(h *survey.Host) engine.Step {
			if s.HasLostItsMember(h) { // its programs start when it joins etcd again, for which it needs the certificates
				return renewFiles(h)
			}
			return engine.NewStep("renew", "renew its certificates").Doing(engine.Perform(renewalOn(h, task)))
		})
		return plan
	})
}

func renewalOn(h *survey.Host, task agent.Renew) agent.Renew {
	if h.Etcd() {
		task.Paths = task.OnEtcdHost()
	}
	return task
}

// holdersOf are the hosts that have a certificate, or all for no name.
func holdersOf(name string, hosts survey.Hosts) survey.Hosts {
	if name == "" || !hosts.Any((*survey.Host).Etcd) {
		return hosts
	}
	if certificate, _ := pki.CertificateNamed(name); certificate.OfMember() {
		return hosts.Where(hasMember)
	}
	return hosts.Except((*survey.Host).Etcd)
}

func hasMember(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 }

// SetAutoRenewal installs or removes the timer of each control plane and etcd host.
func SetAutoRenewal(ctx context.Context, file *config.File, options engine.Options, task agent.SetAutoRenewal) error {
	summary := "remove the timer that renews its certificates"
	if task.Enable {
		summary = "install a timer that renews its certificates"
	}
	step := func(h *survey.Host) engine.Step {
		own := task
		if h.Etcd() {
			own.Paths = task.OnEtcdHost()
		}
		return engine.NewStep("timer", "%s", summary).Doing(engine.Perform(own))
	}
	return onControlPlanes(ctx, file, options, task.Effects().Command, func(_ *survey.Snapshot, hosts survey.Hosts) engine.Plan {
		var plan engine.Plan
		plan.Add(hosts.Where((*survey.Host).Present), 1, step)
		return plan
	})
}

// planner is given the hosts that have certificates. The etcd hosts come first, since no API server works without them.
type planner func(*survey.Snapshot, survey.Hosts) engine.Plan

// onControlPlanes passes over a host that has yet to join. One that is to leave counts until it has left: the quorum may need it.
func onControlPlanes(ctx context.Context, file *config.File, options engine.Options, command condition.Command, plan planner) error {
	verb := engine.Verb{Command: command, ControlPlanesOnly: true, Rescues: true}
	verb.Plan = func(_ context.Context, _ *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
		if len(s.Serving()) == 0 {
			return engine.Plan{}, survey.NoCluster(s.Fleet)
		}
		hosts := s.Hosts.Where(func(h *survey.Host) bool { return h.Facts.Joined && (h.Present() || s.IsMember(h)) })
		return plan(s, append(etcdHosts(s), hosts...)), nil
	}
	_, err := verb.Run(ctx, file, options)
	return err
}

// etcdHosts are those that run a member of this cluster's etcd.
func etcdHosts(s *survey.Snapshot) survey.Hosts {
	return s.EtcdHosts.Where(s.IsEtcdHost).Where(hasMember)
}

// withMembers are the hosts that run etcd. With none they are the control planes, which then say whose etcd it is.
func withMembers(s *survey.Snapshot) survey.Hosts {
	if hosts := append(etcdHosts(s), s.Serving().Where(hasMember)...); len(hosts) > 0 {
		return hosts
	}
	return s.Serving()
}

// Defragment checks the room on each member's host that answers, and has one of them go through the members.
func Defragment(ctx context.Context, file *config.File, options engine.Options) error {
	verb := engine.Verb{Command: condition.Defragment, ControlPlanesOnly: true, SkipUnreachable: true, Rescues: true}
	verb.Plan = func(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
		var plan engine.Plan
		hosts := withMembers(s)
		if len(hosts) == 0 {
			return plan, survey.NoCluster(s.Fleet)
		}
		if _, err := engine.AskEach(ctx, session, hosts, agent.CheckDefragment{}); err != nil {
			return plan, err
		}
		plan.AddOn(hosts[0], engine.NewStep("defragment", "defragment etcd").Doing(engine.Perform(agent.Defragment{})))
		return plan, nil
	}
	_, err := verb.Run(ctx, file, options)
	return err
}

// ResumeBackups tells a restored cluster that it is the real one.
func ResumeBackups(ctx context.Context, file *config.File, options engine.Options) error {
	verb := engine.Verb{Command: condition.ResumeBackups, ControlPlanesOnly: true, SkipUnreachable: true}
	verb.Plan = func(_ context.Context, _ *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
		var plan engine.Plan
		if !s.Answers() {
			return plan, s.NeedCluster()
		}
		plan.AddOn(s.Cluster.Lead, engine.NewStep("backup", "resume the scheduled backups").Doing(engine.Perform(agent.ResumeBackups{})))
		return plan, nil
	}
	_, err := verb.Run(ctx, file, options)
	return err
}

// Removal is what RemoveMember found.
type Removal struct {
	Members etcd.Health
	// Member is nil when etcd has none of that name or ID, which is success.
	Member *etcd.Member
}

// RemoveMember takes a member out of etcd. One that works needs force.
func RemoveMember(ctx context.Context, file *config.File, options engine.Options, name string, force bool) (Removal, error) {
	var removal Removal
	verb := engine.Verb{Command: condition.RemoveMember, ControlPlanesOnly: true, SkipUnreachable: true, Rescues: true}
	verb.Plan = func(_ context.Context, _ *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
		var plan engine.Plan
		switch {
		case len(s.Serving()) == 0:
			return plan, survey.NoCluster(s.Fleet)
		case !withMembers(s).Any(hasMember) && !s.HostedEtcd():
			return plan, finding.Errorf("", "this cluster's etcd is external").Next("change it with the tools of whoever runs it")
		case s.Cluster.Etcd == nil:
			return plan, finding.Errorf("EtcdUnreachable", "no etcd member answers").Next("see `slipway doctor`")
		}
		removal.Members = s.Cluster.Etcd
		member, listed := removal.Members.Members().Named(name)
		if !listed {
			return plan, nil
		}
		removal.Member = &member
		// A member that removes itself stops before it answers.
		hosts := withMembers(s).MoveToFront(func(h *survey.Host) bool {
			own, err := s.MemberOf(removal.Members, h)
			return err == nil && own.ID != member.ID && own.Problem == ""
		})
		task := agent.RemoveMember{ID: member.ID, Force: force}
		plan.AddOn(hosts[0], engine.NewStep("forget", "remove the etcd member %s", member.Label()).Doing(engine.Perform(task)))
		return plan, nil
	}
	_, err := verb.Run(ctx, file, options)
	return removal, err
}
