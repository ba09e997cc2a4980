package upgrade

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/install"
	"slipway/internal/node"
	"slipway/internal/release"
	"slipway/internal/ui"
)

// leadingTask is for the control plane that makes the move, and stores it.
func (p *Planner) leadingTask(h *survey.Host) agent.Upgrade {
	task := p.followingTask(h)
	task.First, task.Trial, task.Kubernetes = true, p.Move, p.programs()
	return task
}

// followingTask is for the other nodes, which follow what the first has stored.
// Only a revert is their own move, since it must work while their API server does not.
func (p *Planner) followingTask(h *survey.Host) agent.Upgrade {
	task := agent.Upgrade{Config: p.Documents.For(h), Kubernetes: p.Version, BundledTags: p.Supply(h).Tags, KeepsEtcd: p.holdsBack()}
	if p.Reverts() {
		task.Trial = p.Move
	}
	return task
}

// Preflight has the first control plane make the upgrade's checks.
func (p *Planner) Preflight(ctx context.Context, session *engine.Session, first *survey.Host) error {
	return session.Everywhere(survey.Hosts{first}, func(h *survey.Host, listen agent.Listener) error {
		task := agent.PreviewUpgrade{Upgrade: p.leadingTask(h)}
		task.Upgrade.EtcdPatchPlanned = true
		_, err := engine.Ask(ctx, session, h, task, func(event ui.Event) {
			if event.Finding != nil {
				listen(event)
			}
		})
		return err
	})
}

// PlanControlPlanes adds a backup, etcd's patch release, and each control plane's upgrade.
func (p *Planner) PlanControlPlanes(plan *engine.Plan) {
	s, hosts := p.fleet, p.ControlPlanes()
	if len(hosts) == 0 {
		return
	}
	begun := hosts.Any(func(h *survey.Host) bool { return !h.Runs(s.Version(), s.Trial()) })
	ofPathOrTrial := s.Fleet.UpgradePath != nil || p.Move != ""
	if !begun && p.StoresVersion() && !p.Reverts() && ofPathOrTrial {
		plan.AddOn(hosts[0], steps.SaveAside("before-"+p.programs()))
	}
	// Once the version is stored, a member has moved on, and the others take the patch release within their own upgrades.
	if p.StoresVersion() && !p.Reverts() {
		plan.Add(hosts, 1, p.etcdPatchStep)
	}
	plan.Add(hosts, 1, func(h *survey.Host) engine.Step {
		step := engine.NewStep(steps.ActionUpgrade, "%s", p.summary(h))
		step.Stores = h.Facts.Began(node.Upgrade) && p.Move == "" || h == hosts[0] && p.StoresVersion()
		if step.Stores {
			return step.Doing(engine.Perform(p.leadingTask(h)))
		}
		return step.Doing(engine.Perform(p.followingTask(h)))
	})
}

func (p *Planner) etcdPatchStep(h *survey.Host) engine.Step {
	patch := p.etcdPatch()
	member, err := p.fleet.MemberOf(p.fleet.Cluster.Etcd, h)
	isPast := err == nil && member.Version != "" && release.EtcdPatch(member.Version) != patch
	if patch == "" || isPast {
		return engine.Step{}
	}
	task := p.followingTask(h)
	task.Kubernetes, task.EtcdTag = p.fleet.Version(), release.EtcdTagOf(patch)
	return engine.NewStep(steps.ActionEtcd, "move etcd to %s, as its upgrade guide asks", patch).Doing(engine.Perform(task))
}

// ResumeStep finishes an upgrade, or takes a trial back, while no API server answers. It is empty for a host that has neither to do.
func (p *Planner) ResumeStep(h *survey.Host) engine.Step {
	var summary string
	switch {
	case p.Reverts() && !h.Facts.Began(node.Apply) && (h.Facts.Emulates != "" || h.Facts.Began(node.Upgrade)):
		summary = p.summary(h)
	case h.Facts.Began(node.Upgrade):
		summary = "finish the upgrade to " + p.programs()
	default:
		return engine.Step{}
	}
	return engine.Step{Action: steps.ActionUpgrade, Summary: summary, Stores: true}.Doing(engine.Perform(p.leadingTask(h)))
}

// RehearsalStep tries the goal on a copy. withSettings is for a file whose settings are not applied by then.
func (p *Planner) RehearsalStep(h *survey.Host, withSettings bool) engine.Step {
	task := agent.RehearseUpgrade{Upgrade: p.leadingTask(h), WithSettings: withSettings}
	task.Upgrade.First = false
	task.Upgrade.Config = p.Documents.WithFiles(h)
	return engine.NewStep("rehearse", "try %s on a private copy", p.programs()).Doing(engine.Perform(task))
}

// Want is parts of a host's bundle, or with none all of it.
func (p *Planner) Want(h *survey.Host, parts ...string) install.Want {
	ranges := p.Cluster.Networking
	ipv6 := strings.Contains(ranges.PodSubnet+ranges.ServiceSubnet+h.Facts.Address, ":")
	want := install.Want{ControlPlane: h.ControlPlane(), EtcdHost: h.Etcd(), Parts: parts, IPv6: ipv6 && !h.Etcd()}
	if !h.Facts.Joined { // a node knows its own
		want.CRISocket = p.fleet.Fleet.File.RoleDocument(h.Role).Registration.CRISocket
	}
	return want
}

// Install puts parts of the host's bundle there, or with none all of it.
func (p *Planner) Install(h *survey.Host, parts ...string) engine.Work {
	return engine.Install(p.Supply(h).Bundle, agent.Install{Want: p.Want(h, parts...)})
}

// NeedsImages reports a node that must have its bundle's images before the rollout.
// With newImages every node needs them: all run the new kube-proxy as soon as the control planes are through.
func (p *Planner) NeedsImages(h *survey.Host, newImages bool) bool {
	if h.Bundle == "" || p.holdsBack() && !h.ControlPlane() {
		return false
	}
	return newImages || p.needsKubelet(h) || p.Runtimes[h].Restarts || len(p.compared[h].Images) > 0 || p.compared[h].LacksProbeImage && !h.Etcd()
}

// ImagesStep loads a host's images.
func (p *Planner) ImagesStep(h *survey.Host) engine.Step {
	step := engine.NewStep(steps.ActionImages, "load the images of %s", p.Supply(h).Name)
	for _, name := range p.compared[h].Images {
		step.Changes = append(step.Changes, engine.Change{Text: "replace " + name + ", which has other content; its running containers stay"})
	}
	return step.Doing(p.Install(h, install.Images))
}

// NodeStep gives a node its new kubelet, its files for that, and its new runtime, as far as it needs them.
// upgrading says that the plan upgrades the control planes.
func (p *Planner) NodeStep(h *survey.Host, upgrading bool) engine.Step {
	// A control plane's upgrade has written its kubelet's files.
	var files []engine.Work
	if !h.ControlPlane() {
		files = append(files, engine.Perform(p.followingTask(h)))
	}
	var step engine.Step
	switch {
	case p.needsKubelet(h):
		step = p.kubeletStep(h, files)
	case files != nil && (upgrading && !p.keepsKubelet(h) || h.Facts.Began(node.Upgrade)):
		step = engine.NewStep(steps.ActionUpgrade, "write the kubelet's files for %s", p.Version).Doing(files...)
	}
	return p.withRuntime(h, step)
}

func (p *Planner) kubeletStep(h *survey.Host, files []engine.Work) engine.Step {
	running := p.fleet.Node(h.Facts.Name).Status.NodeInfo.KubeletVersion
	step := engine.NewStep(steps.ActionKubelet, "move the kubelet from %s to %s", running, p.Version).Doing(files...)
	step.Expects = append(step.Expects, func(own *corev1.Node) error {
		if reported := own.Status.NodeInfo.KubeletVersion; release.Differ(reported, p.Version) {
			return fmt.Errorf("its kubelet last reported as %s", reported)
		}
		return nil
	})
	if release.Differ(h.Facts.Kubelet, p.Version) {
		return step.Doing(p.Install(h, install.Kubelet)) // which restarts it
	}
	return step.Doing(engine.Perform(agent.RestartKubelet{}))
}
