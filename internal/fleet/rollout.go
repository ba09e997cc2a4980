package fleet

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/fleet/task"
	"slipway/internal/install"
	"slipway/internal/layout"
	"slipway/internal/release"
	"slipway/internal/render"
)

// configured are the nodes that take up the file's settings. A control plane does so until it goes.
func (s *state) configured() []*host { return append(s.serving(), workers(s.members())...) }

// planRollout changes the running nodes. Settings go before the version, which may lack a flag that they drop;
// and every API server goes before any kubelet, which must not be the newer one.
func (s *state) planRollout(p *Plan) {
	upgrades := s.toUpgrade()
	kubelet := func(h *host) Step {
		return s.kubeletStep(h, len(upgrades) > 0 && !s.goal.holdsBack() && !s.keepsKubelet(h))
	}
	p.add(s.members(), atOnce, func(h *host) Step {
		if s.configureStep(h).drains || kubelet(h).drains {
			return Step{}
		}
		return s.leftOverStep(h)
	})
	// Every node runs the new kube-proxy as soon as the control planes are through.
	newImages := len(upgrades) > 0 || s.newBalancerImage() && !p.Partial
	p.add(s.members(), atOnce, func(h *host) Step {
		if h.Bundle == "" || s.goal.holdsBack() && !h.ControlPlane() || !newImages && !s.needsKubelet(h) && !h.runtime.Restarts {
			return Step{}
		}
		return imagesStep(h)
	})
	// And with the first control plane, every kube-proxy turns to its node's balancer.
	if s.goal.balanced && !s.wasBalanced() && !p.Partial {
		p.add(workers(s.members()), atOnce, func(*host) Step { return s.balancerStep(s.serving(), false) })
	}
	s.inTurns(p, s.configured(), s.configureStep)
	s.planWayUp(p, upgrades)
	p.add(upgrades, 1, func(h *host) Step {
		step := Step{Action: "upgrade", Summary: s.upgradeSummary(h)}.doing(performs(task.Upgrade))
		if step.first = h.facts.Began(task.Upgrade) && s.goal.move == "" || h == upgrades[0] && s.storesVersion(); !s.goal.holdsBack() {
			step.etcd = restartsMember
		}
		return step
	})
	s.inTurns(p, s.members(), kubelet)
}

func imagesStep(h *host) Step {
	return stepf("images", "load the images of %s", h.Bundle).doing(installs(install.Images))
}

// leftOverStep finishes what an earlier run's drain began.
func (s *state) leftOverStep(h *host) Step {
	switch {
	case s.cordoned(h):
		return Step{Action: "uncordon", Summary: "put it back in service, as an earlier run meant to", proof: isSteady}
	case s.evacuated(h):
		return stepf("wait", "wait for the workloads that an earlier run moved off it").doing(awaitWorkloads)
	}
	return Step{}
}

func (s *state) configureStep(h *host) Step {
	if s.goal.partial || len(h.settings) == 0 && !h.facts.Began(task.Configure) {
		return Step{}
	}
	step := Step{Action: "configure", Summary: "change settings", Changes: h.settings}.doing(performs(task.Configure))
	if h.preview == nil || len(h.preview.Restarts) == 0 {
		return step
	}
	step.Summary += ", which restarts " + strings.Join(h.preview.Restarts, ", ")
	if slices.Contains(h.preview.Restarts, layout.Etcd) {
		step.etcd = restartsMember
	}
	if slices.Contains(h.preview.Restarts, "kubelet") && s.canDrain() {
		step.proof = isReady
	}
	return step.draining(step.proof != nil)
}

// kubeletStep gives a node its new kubelet, its files for that, and its new runtime, as far as it needs them.
func (s *state) kubeletStep(h *host, upgrading bool) (step Step) {
	files := !h.ControlPlane() // a control plane's upgrade has written them
	if !s.needsKubelet(h) {
		if files && (upgrading || h.facts.Began(task.Upgrade)) {
			step = stepf("upgrade", "write the kubelet's files for %s", s.goal.version).doing(performs(task.Upgrade))
		}
		return withRuntime(h, step).draining(h.runtime.Restarts && s.canDrain())
	}
	step = stepf("kubelet", "move the kubelet from %s to %s", s.nodeNamed(h.facts.Name).Status.NodeInfo.KubeletVersion, s.goal.version)
	if files {
		step = step.doing(performs(task.Upgrade))
	} else {
		step.etcd = restartsMember // a new kubelet may make every static pod anew
	}
	if release.Differ(h.facts.Kubelet, s.goal.version) {
		step = step.doing(installs(install.Kubelet)) // which restarts it
	} else {
		step = step.doing(performs(task.RestartKubelet))
	}
	step.proof, step.expects = isSteady, append(step.expects, func(node *corev1.Node) error {
		if reported := node.Status.NodeInfo.KubeletVersion; release.Differ(reported, s.goal.version) {
			return fmt.Errorf("its kubelet last reported as %s", reported)
		}
		return nil
	})
	return withRuntime(h, step).draining(s.canDrain())
}

// inTurns goes through the control planes one by one, and then the workers. It
// starts with the nodes that an earlier run left out of service, so that no more are out than allowed.
func (s *state) inTurns(p *Plan, hosts []*host, step func(*host) Step) {
	hosts = inFront(hosts, func(h *host) bool { return s.cordoned(h) || s.evacuated(h) || h.facts.Began(task.Configure) })
	p.add(controlPlanes(hosts), 1, step)
	p.add(workers(hosts), int(s.fleet.Rollout.Workers), step)
}

// canDrain is false for a lone node, whose pods have nowhere to go.
func (s *state) canDrain() bool { return !s.fleet.Rollout.SkipDrain && len(s.cluster.nodes) > 1 }

func (s *state) cordoned(h *host) bool {
	node := s.nodeNamed(h.facts.Name)
	return node != nil && node.Annotations[render.AnnotationCordoned] != ""
}

// evacuated reports a node whose workloads were not yet seen to be available again.
func (s *state) evacuated(h *host) bool { return evictedFrom(s.nodeNamed(h.facts.Name)) != nil }
