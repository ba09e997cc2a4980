package etcdhosts

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/release"
)

// The actions of a move. JSON output has these names.
const (
	ActionJoin   engine.Action = "join-etcd"
	ActionRetire engine.Action = "leave-etcd"
)

// Newcomers are the etcd hosts that are to get a member.
func (p *Planner) Newcomers() survey.Hosts { return p.joining.Where((*survey.Host).Etcd) }

// InstallStep puts the bundle on a new etcd host.
func (p *Planner) InstallStep(h *survey.Host) engine.Step {
	if h.Bundle == "" {
		return engine.Step{}
	}
	step := engine.NewStep("install", "install etcd's image, a kubelet and a runtime from %s", h.Bundle)
	switch { // a host that has begun to join may run a learner, so its runtime stays as it is
	case h.Facts.EtcdHost && release.Differ(h.Facts.Kubelet, p.versions.Version):
		return step.Doing(p.versions.Install(h, install.Images, install.Kubelet))
	case h.Facts.EtcdHost:
		return step.Doing(p.versions.Install(h, install.Images))
	}
	want := p.versions.Want(h)
	want.KeepCgroupDriver = p.previews[h].fitness.KeepCgroupDriver
	step.Changes = p.previews[h].changes
	return step.Doing(engine.Install(p.versions.Supply(h).Bundle, agent.Install{Want: want}))
}

// PlanJoins adds the new members. It comes before any API server is changed.
func (p *Planner) PlanJoins(plan *engine.Plan) {
	for _, learner := range p.abandoned {
		step := engine.NewStep(steps.ActionForget, "remove the etcd learner at %s, whose join was given up", strings.Join(learner.PeerURLs, ", "))
		plan.AddOn(p.fleet.Cluster.Lead, step.Doing(engine.Perform(agent.RemoveMember{ID: learner.ID, Force: true})))
	}
	// etcd allows one learner, so a host that is listed already goes first.
	hosts := p.joining.MoveToFront(func(h *survey.Host) bool {
		if p.fleet.Cluster == nil {
			return false
		}
		member, found := p.memberAt(h)
		return found && member.Learner
	})
	plan.Add(hosts, 1, func(h *survey.Host) engine.Step {
		step := engine.NewStep(ActionJoin, "join etcd as a learner at %s, and then as the member %s", h.Facts.Address, h.Facts.Name)
		return step.Doing(engine.PerformWith(agent.JoinEtcd{Member: p.member(h)}, p.invite))
	})
}

// invite asks the lead when the host's turn comes, since the members change from one join to the next.
func (p *Planner) invite(ctx context.Context, r *engine.Run, task *agent.JoinEtcd) (needed bool, err error) {
	lead := r.Lead()
	health, err := r.ReadEtcd(ctx, lead)
	if err != nil {
		return false, err
	}
	for _, member := range health {
		if !member.Learner {
			task.Invitation.ClientURLs = append(task.Invitation.ClientURLs, member.ClientURLs...)
		}
	}
	task.Invitation.Tag = p.oldestTag(lead)
	task.ClusterID = lead.Facts.Cluster
	if task.ClusterID.UID, err = node.ReadUID(ctx, r.API()); err != nil {
		return false, err
	}
	holder := lead
	if p.fleet.Cluster != nil {
		holder = p.keyHolder()
	}
	task.Invitation.CA, err = engine.Ask(ctx, r.Session, holder, agent.ReadEtcdCA{}, nil)
	return true, err
}

// oldestTag is that of the members which are there. etcd takes a member that is one minor ahead, and none that is behind.
func (p *Planner) oldestTag(lead *survey.Host) (oldest string) {
	for _, h := range append(p.fleet.All().Where(p.fleet.Votes), lead) {
		if tag := h.Facts.EtcdTag; tag != "" && (oldest == "" || release.Older(tag, oldest)) {
			oldest = tag
		}
	}
	return oldest
}

// PlanChanges brings the etcd hosts that have their members up to the file. etcd goes before the API servers, as on a control plane.
func (p *Planner) PlanChanges(plan *engine.Plan) {
	// A member that is down goes first: it costs the quorum nothing, and the change may be what mends it.
	hosts := p.staying.MoveToFront(func(h *survey.Host) bool {
		member, _ := p.memberAt(h)
		return member.Problem != "" || h.Facts.Began(node.Apply)
	})
	movesVersion := func(h *survey.Host) bool { return p.configureTask(h).Tag != "" }
	plan.Add(hosts, engine.AtOnce, func(h *survey.Host) engine.Step {
		if !p.versions.NeedsImages(h, movesVersion(h)) {
			return engine.Step{}
		}
		return p.versions.ImagesStep(h)
	})
	if hosts.Any(movesVersion) {
		plan.AddOn(p.fleet.Cluster.Lead, steps.SaveAside("before-upgrade"))
	}
	plan.Add(hosts, 1, p.versions.RenewalStep)
	plan.Add(hosts, 1, p.patchStep)
	plan.Add(hosts, 1, p.configureStep)
	plan.Add(hosts, 1, p.versions.EtcdHostStep)
}

func (p *Planner) patchStep(h *survey.Host) engine.Step {
	patch, _ := p.versions.HostedEtcd(h)
	if patch == "" {
		return engine.Step{}
	}
	task := agent.ConfigureEtcdHost{Member: p.member(h), Tag: release.EtcdTagOf(patch), RestartsMember: true}
	return engine.NewStep(steps.ActionEtcd, "move etcd to %s, as its upgrade guide asks", patch).Doing(engine.Perform(task))
}

func (p *Planner) configureStep(h *survey.Host) engine.Step {
	own, task := p.previews[h], p.configureTask(h)
	if !own.result.Differs && !h.Facts.Began(node.Apply) {
		return engine.Step{}
	}
	task.RestartsMember = slices.Contains(own.result.Restarts, layout.Etcd)
	step := engine.NewStep(steps.ActionConfigure, "change settings")
	switch {
	case task.Tag != "":
		step = engine.NewStep(steps.ActionEtcd, "move etcd from %s to %s", h.Facts.EtcdTag, task.Tag)
	case len(own.result.Restarts) > 0:
		step.Summary += ", which restarts " + strings.Join(own.result.Restarts, ", ")
	}
	step.Changes, step.LosesEdits = own.changes, own.result.HandEdits
	step.Restarts = append([]string{}, own.result.Restarts...)
	return step.Doing(engine.Perform(task))
}

// PlanLeaves takes the old members out. It comes after every API server has been changed.
func (p *Planner) PlanLeaves(plan *engine.Plan) {
	plan.Add(p.retiring, 1, retireStep)
	plan.Add(p.leaving, 1, func(h *survey.Host) engine.Step {
		step := steps.Remove(p.fleet, p.versions.Documents, h, false)
		step.Work = append([]engine.Work{engine.Call(readStored)}, step.Work...)
		return step
	})
}

func retireStep(h *survey.Host) engine.Step {
	step := engine.NewStep(ActionRetire, "take its member out of etcd, and delete that member's data")
	step.Deletes = []string{"the etcd member on " + h.Facts.Name}
	withStored := func(_ context.Context, r *engine.Run, task *agent.RetireMember) (needed bool, err error) {
		task.Stored = r.Stored()
		return true, nil
	}
	return step.Doing(engine.Call(readStored), engine.PerformWith(agent.RetireMember{}, withStored))
}

// readStored reads the stored config again. It says where etcd is, and later steps hand it to hosts.
func readStored(ctx context.Context, r *engine.Run, _ engine.Step) error {
	return r.Follow(ctx, r.Lead())
}

// PlanFounding moves a new cluster's first member to the etcd hosts, before any other node joins. So a build is a move like any other.
func (p *Planner) PlanFounding(plan *engine.Plan, founder *survey.Host) {
	if len(p.joining) == 0 {
		return
	}
	p.PlanJoins(plan)
	turn := agent.Configure{Config: p.versions.Documents.WithFiles(founder)}
	plan.AddOn(founder, engine.NewStep(steps.ActionConfigure, "send its API server to the etcd hosts").Doing(engine.Perform(turn)))
	retire := retireStep(founder)
	retire.Deletes = nil // nothing that is there now
	plan.AddOn(founder, retire)
}
