package fleet

import (
	"fmt"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/fleet/task"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// Action is a kind of step.
type Action string

// The actions, in the order in which a plan has them.
const (
	Forget     Action = "forget"
	Uncordon   Action = "uncordon"
	LoadImages Action = "images"
	Configure  Action = "configure"
	Upgrade    Action = "upgrade"
	Kubelet    Action = "kubelet"
	Runtime    Action = "runtime"
	Install    Action = "install"
	Init       Action = "init"
	Join       Action = "join"
	Balance    Action = "balancer"
	Mark       Action = "mark"
	Manifests  Action = "manifests"
	Remove     Action = "remove"
	Revoke     Action = "revoke"
)

// Step is one piece of work.
type Step struct {
	// Host is empty for work on the cluster as a whole.
	Host    string   `json:"host,omitempty"`
	Action  Action   `json:"action"`
	Summary string   `json:"summary"`
	Changes []Change `json:"changes,omitempty"`

	host *host
	// drains takes the node out of service meanwhile.
	drains, restartsEtcd bool
	// runtime has the host's runtime upgraded first.
	runtime bool
	// first marks the step that also changes what the cluster stores.
	first bool
	// balancer has the arguments of a Balance.
	balancer []string
}

// Change is a detail of a step.
type Change struct {
	Text string `json:"text"`
	Diff string `json:"diff,omitempty"`
}

// Plan is stages, one after another.
type Plan struct {
	// Partial says that the plan only finishes what an earlier run began, and that another follows it.
	Partial bool
	stages  []stage
}

// stage is steps of which so many run at once.
type stage struct {
	steps  []Step
	atOnce int
}

// Steps lists the steps in the order in which they start.
func (p Plan) Steps() []Step {
	var steps []Step
	for _, stage := range p.stages {
		steps = append(steps, stage.steps...)
	}
	return steps
}

// add makes a stage of the steps that hosts need. step returns no action for a host that needs none.
func (p *Plan) add(hosts []*host, atOnce int, step func(*host) Step) {
	var steps []Step
	for _, h := range hosts {
		if next := step(h); next.Action != "" {
			next.host, next.Host = h, h.label()
			steps = append(steps, next)
		}
	}
	if len(steps) > 0 {
		p.stages = append(p.stages, stage{steps, atOnce})
	}
}

func (p *Plan) addForCluster(step Step) { p.stages = append(p.stages, stage{[]Step{step}, 1}) }

func stepf(action Action, format string, args ...any) Step {
	return Step{Action: action, Summary: fmt.Sprintf(format, args...)}
}

// plan is the whole of apply. The dead go first, since etcd takes no new member while one is down;
// the living go last, once their replacements are there.
func (s *state) plan() Plan {
	p := Plan{Partial: s.goal.partial}
	if s.cluster != nil && s.cluster.lead == nil {
		p.add(s.interrupted(), 1, s.resumeStep)
		return p
	}
	if s.cluster != nil {
		s.planForgetting(&p)
		s.planRoll(&p)
	}
	if p.Partial {
		return p
	}
	s.planGrowth(&p)
	p.add(s.members(), atOnce, s.markStep)
	if len(s.objectChanges) > 0 {
		p.addForCluster(Step{Action: Manifests, Summary: "apply the manifests", Changes: s.objectChanges})
	}
	leaving := filter(s.hosts, func(h *host) bool { return h.absent() && s.trusts(h) && (!h.facts.Joined || !s.claimed(h.facts.Name)) })
	p.add(inFront(leaving, func(h *host) bool { return !h.ControlPlane() }), 1, func(h *host) Step {
		node, _ := s.remains(h)
		step := stepf(Remove, "reset the host, which deletes its keys and any etcd data, and take it out of the cluster")
		return step.draining(node != nil && !s.fleet.Rollout.SkipDrain)
	})
	if s.cluster != nil && s.cluster.tokens && len(s.newcomers()) == 0 { // after a join they go anyway
		p.addForCluster(stepf(Revoke, "revoke the token that an earlier run left"))
	}
	return p
}

func (step Step) draining(drains bool) Step {
	if step.drains = drains; drains {
		step.Summary = "drain, then " + step.Summary
	}
	return step
}

func (s *state) resumeStep(h *host) Step {
	if h.facts.Began(task.Upgrade) {
		return Step{Action: Upgrade, Summary: "finish the upgrade to " + s.goal.version, first: true}
	}
	return stepf(Configure, "finish the change of settings")
}

// dead are the absent hosts that cannot be reset, and that the cluster still has.
func (s *state) dead() []*host {
	return filter(s.hosts, func(h *host) bool {
		if !h.absent() || s.trusts(h) {
			return false
		}
		node, member := s.remains(h)
		return node != nil || member != nil
	})
}

func (s *state) planForgetting(p *Plan) {
	p.add(s.dead(), 1, func(h *host) Step {
		var parts []string
		node, member := s.remains(h)
		if member != nil {
			parts = append(parts, "remove the etcd member "+member.Label())
		}
		if node != nil {
			parts = append(parts, "delete the Node "+node.Name)
		}
		return stepf(Forget, "%s; the machine is not reset", strings.Join(parts, " and "))
	})
	// cluster-info may send newcomers to a control plane that is dead, whichever run forgot it.
	if lead := s.cluster.lead; len(s.newcomers()) > 0 && s.wasBalanced() && slices.ContainsFunc(controlPlanes(s.hosts), (*host).absent) {
		p.add([]*host{lead}, 1, func(h *host) Step {
			step := s.balancerStep(h, s.serving())
			step.first = true
			return step
		})
	}
}

func (s *state) wasBalanced() bool {
	return s.running() != "" && s.cluster.spec.Cluster.ControlPlaneEndpoint == config.BalancerEndpoint
}

func (s *state) newBalancerImage() bool {
	return s.goal.balanced && (!s.wasBalanced() || s.goal.balancerImage != s.cluster.spec.Settings.LoadBalancerImage)
}

// configured are the nodes that take up the file's settings. A control plane does so until it goes.
func (s *state) configured() []*host { return append(s.serving(), workers(s.members())...) }

// planRoll changes the running nodes. Settings go before the version, which may lack a flag that they drop;
// and every API server goes before any kubelet, which must not be the newer one.
func (s *state) planRoll(p *Plan) {
	configure := func(h *host) Step {
		if p.Partial || len(h.settings) == 0 && !h.facts.Began(task.Configure) {
			return Step{}
		}
		step := Step{Action: Configure, Summary: "change settings", Changes: h.settings, restartsEtcd: slices.Contains(h.restarts, layout.Etcd)}
		if len(h.restarts) > 0 {
			step.Summary += ", which restarts " + strings.Join(h.restarts, ", ")
		}
		return step.draining(slices.Contains(h.restarts, "kubelet") && s.canDrain())
	}
	upgrades := s.toUpgrade()
	kubelet := func(h *host) (step Step) {
		switch {
		case s.needsKubelet(h):
			step = stepf(Kubelet, "move the kubelet from %s to %s", s.nodeNamed(h.facts.Name).Status.NodeInfo.KubeletVersion, s.goal.version)
			step.restartsEtcd = h.ControlPlane() // a new kubelet may make every static pod anew
			return withRuntime(h, step).draining(s.canDrain())
		case !h.ControlPlane() && (len(upgrades) > 0 || h.facts.Began(task.Upgrade)):
			step = stepf(Upgrade, "write the kubelet's files for %s", s.goal.version)
		}
		return withRuntime(h, step).draining(h.runtime.Restarts && s.canDrain())
	}

	p.add(s.members(), atOnce, func(h *host) Step {
		if !s.cordoned(h) || configure(h).drains || kubelet(h).drains {
			return Step{}
		}
		return stepf(Uncordon, "put it back in service, as an earlier run meant to")
	})
	// Every node runs the new kube-proxy as soon as the control planes are through.
	newImages := len(upgrades) > 0 || s.newBalancerImage() && !p.Partial
	p.add(s.members(), atOnce, func(h *host) Step {
		if h.Bundle == "" || !newImages && !s.needsKubelet(h) && !h.runtime.Restarts {
			return Step{}
		}
		return stepf(LoadImages, "load the images of %s", h.Bundle)
	})
	// And with the first control plane, every kube-proxy turns to its node's balancer.
	if s.goal.balanced && !s.wasBalanced() && !p.Partial {
		p.add(workers(s.members()), atOnce, func(h *host) Step { return s.balancerStep(h, s.serving()) })
	}
	s.roll(p, s.configured(), configure)
	p.add(upgrades, 1, func(h *host) Step {
		step := stepf(Upgrade, "upgrade the control plane from %s to %s", h.facts.APIServer, s.goal.version)
		step.first, step.restartsEtcd = h.facts.Began(task.Upgrade) || h == upgrades[0] && release.Differ(s.running(), s.goal.version), true
		return step
	})
	s.roll(p, s.members(), kubelet)
}

// roll starts with the nodes that an earlier run left out of service, so that no more are out than allowed.
func (s *state) roll(p *Plan, hosts []*host, step func(*host) Step) {
	hosts = inFront(hosts, func(h *host) bool { return s.cordoned(h) || h.facts.Began(task.Configure) })
	p.add(controlPlanes(hosts), 1, step)
	p.add(workers(hosts), int(s.fleet.Rollout.Workers), step)
}

// canDrain is false for a lone node, whose pods have nowhere to go.
func (s *state) canDrain() bool { return !s.fleet.Rollout.SkipDrain && len(s.cluster.nodes) > 1 }

func (s *state) cordoned(h *host) bool {
	node := s.nodeNamed(h.facts.Name)
	return node != nil && node.Annotations[annotationCordoned] != ""
}

func (s *state) planGrowth(p *Plan) {
	newcomers, founder := s.newcomers(), s.founder()
	p.add(filter(newcomers, func(h *host) bool { return h.Bundle != "" }), atOnce, func(h *host) Step {
		return stepf(Install, "install Kubernetes %s from %s", s.goal.version, h.Bundle)
	})
	p.add(filter(newcomers, func(h *host) bool { return h == founder }), 1, func(h *host) Step {
		return stepf(Init, "found the cluster, as %s at %s", h.facts.Name, h.facts.Address)
	})
	join := func(h *host) Step { return stepf(Join, "join as the %s %s", h.Role, h.facts.Name) }
	p.add(filter(controlPlanes(newcomers), func(h *host) bool { return h != founder }), 1, join)

	// The workers that join next find the final list stored.
	if final := controlPlanes(s.present()); s.goal.balanced {
		listChanges := len(controlPlanes(newcomers)) > 0 || !s.wasBalanced()
		balance := func(h *host) Step {
			if !listChanges && len(h.balancer) == 0 {
				return Step{}
			}
			return s.balancerStep(h, final)
		}
		p.add(final[:1], 1, balance)
		p.add(append(final[1:], workers(s.members())...), atOnce, balance)
	}
	p.add(workers(newcomers), atOnce, join)
}

// balancerStep has the first control plane store the list for the cluster, too.
func (s *state) balancerStep(h *host, servers []*host) Step {
	backends := s.backends(servers)
	step := stepf(Balance, "balance over %s", strings.Join(backends, ", "))
	step.balancer, step.first = []string{"--backends", strings.Join(backends, ",")}, h == servers[0]
	if !s.wasBalanced() { // otherwise the image is a setting like any other
		step.balancer = append(step.balancer, "--image="+s.goal.balancerImage)
	}
	return step
}

func (step Step) balancerArgs() []string {
	return append([]string{"balancer", "set", "--output=json", fmt.Sprint("--store=", step.first)}, step.balancer...)
}
