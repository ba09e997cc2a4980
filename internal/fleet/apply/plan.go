package apply

import (
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/images"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/node"
)

// plan takes dead hosts out first, since etcd accepts no new member while one is down.
// Live ones that are to leave go last, once their replacements have joined.
func (p *planner) plan() engine.Plan {
	plan := engine.Plan{Partial: p.partial || len(p.versions.Path) > 0 || p.holdsUpRotation()}
	p.planOpening(&plan, p.All())
	if p.Cluster != nil {
		p.planForgetting(&plan)
		plan.Add(p.Members(), engine.AtOnce, p.extras.LoadStep) // a new balancer may need them already
		p.planRollout(&plan)
	}
	if plan.Partial {
		return plan
	}
	p.planGrowth(&plan)
	plan.Add(p.Members(), engine.AtOnce, func(h *survey.Host) engine.Step { return steps.Mark(p.Snapshot, h) })
	for _, step := range p.platform.Steps {
		plan.AddForCluster(step)
	}
	if !p.platform.LeavesReleases {
		p.extras.PlanUnpinning(&plan, p.imagesGoal())
	}
	if !p.Converting() { // what Kubespray has left may still need the host, so it goes in the plan after this one
		p.planRemoval(&plan)
	}
	p.planClosing(&plan)
	if p.tokensLeft && len(p.Newcomers()) == 0 { // after a join they go anyway
		plan.AddForCluster(steps.Revoke())
	}
	return plan
}

// planStranded comes first, since such a node cannot even say what it would change.
func (p *planner) planStranded() engine.Plan {
	plan := engine.Plan{Partial: true}
	stranded := p.Stranded().Where((*survey.Host).Chosen)
	if len(stranded) == 0 {
		return plan
	}
	p.planOpening(&plan, p.Hosts.Where(p.IsMember))
	step := p.balancerStep(p.Serving(), false)
	plan.Add(stranded, engine.AtOnce, func(*survey.Host) engine.Step { return step })
	return plan
}

// planClearing takes dead hosts out in a plan of its own where the rest cannot be planned beside them:
// an upgrade's checks refuse a control plane that is down, and a rotation, for which joins wait, cannot end without it.
func (p *planner) planClearing() engine.Plan {
	plan := engine.Plan{Partial: true}
	if p.Answers() && (len(p.versions.ControlPlanes()) > 0 || p.Rotation().Underway()) {
		p.forget(&plan, p.All().Where((*survey.Host).Chosen))
	}
	if p.Answers() && p.Rotation().Underway() {
		// A node that has lost touch with the cluster can take no stage, so the rotation waits until it has left.
		outOfTouch := p.Hosts.Where(p.IsMember).Except(p.Working().Has).Where(func(h *survey.Host) bool {
			return h.Chosen() && !p.NameInUse(h.Facts.Name)
		})
		plan.Add(outOfTouch, 1, func(h *survey.Host) engine.Step { return steps.Remove(p.Snapshot, p.documents(), h, false) })
	}
	return plan
}

// forget takes out what the cluster still has of these hosts, where they are dead or have been reset.
func (p *planner) forget(plan *engine.Plan, hosts survey.Hosts) {
	plan.Add(p.Dead().Where(hosts.Has), 1, func(h *survey.Host) engine.Step { return steps.Forget(p.Snapshot, h) })
	plan.Add(hosts.Where((*survey.Host).Present).Where(p.OutlivedByItsNode), 1, func(h *survey.Host) engine.Step {
		step := engine.NewStep(steps.ActionForget, "delete the Node %s, which is from before its reset", h.Facts.Name)
		return step.Doing(steps.DeleteNode(h.Facts.Name))
	})
}

// checkUnfinished refuses before the first change what a node would refuse when its turn came: it allows one unfinished operation.
func (p *planner) checkUnfinished(plan engine.Plan) (found finding.List) {
	for _, step := range plan.Steps() {
		if step.Action != steps.ActionConfigure || !step.On.Facts.Began(node.Rotate) {
			continue
		}
		unfinished := finding.Errorf(survey.HostFinding, "it has an unfinished %s", node.Rotate).Next("%s", steps.HowToFinish(p.Snapshot, node.Rotate))
		found = append(found, survey.About(unfinished, step.On))
	}
	return found
}

// relists reports that cluster-info may send newcomers to a control plane that is dead, whichever run forgot it.
func (p *planner) relists() bool {
	return len(p.Newcomers()) > 0 && p.Balanced() && p.Hosts.ControlPlanes().Any((*survey.Host).Absent)
}

func (p *planner) planForgetting(plan *engine.Plan) {
	p.forget(plan, p.All())
	if p.relists() {
		plan.AddOn(p.Cluster.Lead, p.balancerStep(p.Serving(), true))
	}
}

// configured are the nodes that take up the file's settings. A control plane does so until it goes,
// unless it is between two versions: no upgrade is finished on a host that is to leave.
func (p *planner) configured() survey.Hosts {
	controlPlanes := p.Serving().Where(func(h *survey.Host) bool {
		atRest := !h.Facts.Began(node.Upgrade) && h.Runs(p.Version(), p.Trial())
		return h.Present() || atRest && p.Working().Has(h)
	})
	return append(controlPlanes, p.Members().Workers()...)
}

// planRollout changes the running nodes. Settings go before the version, which may lack a flag that they drop.
// Every API server goes before any kubelet, which must not be the newer one.
func (p *planner) planRollout(plan *engine.Plan) {
	upgrading := len(p.versions.ControlPlanes()) > 0
	nodeStep := func(h *survey.Host) engine.Step { return p.versions.NodeStep(h, upgrading) }
	plan.Add(p.Members(), engine.AtOnce, func(h *survey.Host) engine.Step {
		if engine.Drains(p.Snapshot, h, p.configureStep(h)) || engine.Drains(p.Snapshot, h, nodeStep(h)) || p.proxy.Switches(h) {
			return engine.Step{}
		}
		return steps.LeftOver(p.Snapshot, h)
	})
	newBalancer := p.balanced && (!p.Balanced() || p.balancerImage != p.Cluster.Spec.Settings.LoadBalancerImage)
	newImages := upgrading || newBalancer && !plan.Partial || p.getsEnforcer() && !p.partial
	plan.Add(p.Members().Where(func(h *survey.Host) bool { return p.versions.NeedsImages(h, newImages) }), engine.AtOnce, p.versions.ImagesStep)
	// With the first control plane, every kube-proxy turns to its node's balancer.
	if p.balanced && !p.Balanced() && !plan.Partial {
		first := p.balancerStep(p.Serving(), false)
		plan.Add(p.Members().Workers(), engine.AtOnce, func(*survey.Host) engine.Step { return first })
	}
	plan.Add(p.etcd.Newcomers(), engine.AtOnce, p.etcd.InstallStep)
	p.etcd.PlanJoins(plan)
	if !p.partial {
		p.etcd.PlanChanges(plan)
	}
	p.proxy.PlanSwitch(plan)
	steps.InTurns(plan, p.Snapshot, p.configured(), p.configureStep)
	p.proxy.PlanSettle(plan)
	p.pods.PlanInPlace(plan)
	p.etcd.PlanLeaves(plan)
	p.versions.PlanControlPlanes(plan)
	steps.InTurns(plan, p.Snapshot, p.Members(), nodeStep)
}

func (p *planner) configureStep(h *survey.Host) engine.Step {
	if p.partial {
		return engine.Step{}
	}
	return p.previews[h].step(p.documents(), h)
}

// step is empty for a node that has nothing to change or to finish.
func (own preview) step(documents steps.Documents, h *survey.Host) engine.Step {
	if own.result == nil || len(own.settings) == 0 && !h.Facts.Began(node.Apply) {
		return engine.Step{}
	}
	step := engine.Step{Action: steps.ActionConfigure, Summary: "change settings", Changes: own.settings, LosesEdits: own.result.HandEdits}
	if len(own.result.Restarts) > 0 {
		step.Summary += ", which restarts " + strings.Join(own.result.Restarts, ", ")
	}
	step.Stores, step.Restarts = own.result.StoresConfig(), append([]string{}, own.result.Restarts...)
	return step.Doing(engine.Perform(agent.Configure{Config: documents.WithFiles(h), Approved: own.result}), engine.Call(own.proveKubelet))
}

func (p *planner) planGrowth(plan *engine.Plan) {
	newcomers, founder := p.Newcomers(), p.Founder()
	if len(newcomers) > 0 {
		plan.CleanUp = steps.Withdraw
	}
	bare := newcomers
	if founder != nil { // otherwise the etcd hosts have had their turn
		bare = slices.Concat(newcomers, p.etcd.Newcomers())
	}
	plan.Add(bare, engine.AtOnce, p.installStep)
	plan.Add(newcomers, engine.AtOnce, p.placeStep)
	if founder != nil {
		plan.AddOn(founder, steps.Init(p.documents(), founder))
		p.etcd.PlanFounding(plan, founder)
	}
	invitation := steps.NewInvitation()
	invitation.Peers = p.fromPeers
	join := func(h *survey.Host) engine.Step { return invitation.Join(p.documents(), h) }
	plan.Add(newcomers.ControlPlanes().Except(func(h *survey.Host) bool { return h == founder }), 1, join)
	if p.balanced {
		p.planBalancers(plan) // the workers that join next find the final list stored
	} else {
		plan.Add(p.Members().Workers(), engine.AtOnce, p.standInStep)
	}
	plan.Add(newcomers.Workers(), engine.AtOnce, join)
}

func (p *planner) installStep(h *survey.Host) engine.Step {
	if h.Etcd() {
		return p.etcd.InstallStep(h)
	}
	if h.Bundle == "" {
		return engine.Step{}
	}
	step := engine.NewStep("install", "install Kubernetes %s from %s", p.versions.Version, h.Bundle)
	if h.Facts.Began(node.Init, node.Join) { // it may run pods already, so its runtime waits for a drain
		return step.Doing(p.versions.Install(h, install.Images, install.ExtraImages, install.Kubelet))
	}
	want := p.versions.Want(h)
	want.KeepCgroupDriver = p.previews[h].fitness.KeepCgroupDriver
	step.Changes = slices.Concat(p.previews[h].runtime, images.Describe(h))
	return step.Doing(engine.Install(p.versions.Supply(h).Bundle, agent.Install{Want: want}))
}

// placeStep gives a host that is not a node yet its files. The plan names them, and shows no content: all of it is new.
func (p *planner) placeStep(h *survey.Host) engine.Step {
	step := engine.NewStep("files", "put its files in place").Doing(engine.Perform(agent.Place{Newcomer: p.newcomer(h)}))
	for _, file := range h.Files {
		step.Changes = append(step.Changes, engine.Change{Text: "write " + file.Path})
	}
	if len(p.Fleet.Pools[h.Pool].Kubelet) > 0 {
		step.Changes = append(step.Changes, engine.Change{Text: "write the kubelet settings of the pool " + h.Pool})
	}
	if len(h.Kubelet) > 0 {
		step.Changes = append(step.Changes, engine.Change{Text: "write its own kubelet settings"})
	}
	if step.Changes == nil {
		return engine.Step{}
	}
	return step
}

func (p *planner) planBalancers(plan *engine.Plan) {
	final := p.Present().ControlPlanes()
	listChanges := len(p.Newcomers().ControlPlanes()) > 0 || !p.Balanced()
	// The list that newcomers were given still has the control planes that are about to leave.
	listChanges = listChanges || p.relists() && p.Serving().Any((*survey.Host).Absent)
	servers := steps.Backends(p.Snapshot, final)
	stepOf := func(h *survey.Host) engine.Step {
		if !listChanges && len(p.previews[h].balancer) == 0 {
			return engine.Step{}
		}
		return steps.Balance(p.balancerTask(servers, h == final[0]))
	}
	plan.Add(final[:1], 1, stepOf)
	plan.Add(slices.Concat(final[1:], p.Members().Workers()), engine.AtOnce, stepOf)
}

func (p *planner) balancerStep(servers survey.Hosts, store bool) engine.Step {
	return steps.Balance(p.balancerTask(steps.Backends(p.Snapshot, servers), store))
}

func (p *planner) balancerTask(backends []string, store bool) agent.SetBalancer {
	task := agent.SetBalancer{Backends: backends, Store: store}
	if !p.Balanced() { // otherwise the image is a setting like any other
		task.Image = p.balancerImage
	}
	return task
}

// leaving are the absent hosts that answer, and are to be reset.
func (p *planner) leaving() survey.Hosts {
	return p.Hosts.Where(func(h *survey.Host) bool {
		return h.Absent() && p.Trusts(h) && (!h.Facts.Joined || !p.NameInUse(h.Facts.Name))
	})
}

func (p *planner) planRemoval(plan *engine.Plan) {
	leaving := slices.Concat(p.leaving().Workers(), p.leaving().ControlPlanes())
	plan.Add(leaving, 1, func(h *survey.Host) engine.Step {
		return steps.Remove(p.Snapshot, p.documents(), h, h != leaving[len(leaving)-1])
	})
}
