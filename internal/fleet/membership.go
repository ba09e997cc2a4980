package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"

	"slipway/internal/fleet/task"
	"slipway/internal/install"
	"slipway/internal/kube"
)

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
		return Step{Action: "forget", Summary: strings.Join(parts, " and ") + "; the machine is not reset", etcd: removesMember}.doing(forget)
	})
	// cluster-info may send newcomers to a control plane that is dead, whichever run forgot it.
	if lead := s.cluster.lead; len(s.newcomers()) > 0 && s.wasBalanced() && slices.ContainsFunc(controlPlanes(s.hosts), (*host).absent) {
		p.add([]*host{lead}, 1, func(h *host) Step { return s.balancerStep(s.serving(), true) })
	}
}

func (s *state) planRemoval(p *Plan) {
	leaving := filter(s.hosts, func(h *host) bool {
		return h.absent() && s.trusts(h) && (!h.facts.Joined || !s.nameInUse(h.facts.Name))
	})
	leaving = inFront(leaving, func(h *host) bool { return !h.ControlPlane() })
	p.add(leaving, 1, func(h *host) Step {
		node, _ := s.remains(h)
		step := Step{Action: "remove", Summary: "reset the host, which deletes its keys and any etcd data, and take it out of the cluster", etcd: removesMember}
		if h != leaving[len(leaving)-1] { // the next would take more room away
			step = step.doing(awaitWorkloads)
		}
		return step.doing(performs(task.Reset), forget).draining(node != nil && !s.fleet.Rollout.SkipDrain)
	})
}

// forget takes a host that is dead or reset out of etcd, and then deletes its Node, by which a later run would know it.
func forget(ctx context.Context, e *execution, step Step) error {
	node, member := e.remains(step.host)
	if member != nil {
		// With no input it refuses a member that works, and always one that the quorum needs.
		if err := e.cluster.lead.ask(ctx, nil, nil, "etcd", "remove-member", member.ID.String()); err != nil {
			return errors.Join(errors.New("its etcd member was not removed"), err)
		}
	}
	if node == nil {
		return nil
	}
	err := remove(ctx, e.cluster.api, kube.Nodes.Named(node.Name))
	if err == nil {
		e.outOfService.Delete(node.Name)
	}
	return err
}

func (s *state) planGrowth(p *Plan) {
	newcomers, founder := s.newcomers(), s.founder()
	if len(newcomers) > 0 {
		p.cleanUp = (*execution).withdraw
	}
	p.add(filter(newcomers, func(h *host) bool { return h.Bundle != "" }), atOnce, func(h *host) Step {
		step := stepf("install", "install Kubernetes %s from %s", s.goal.version, h.Bundle)
		if h.facts.Began(task.Init) || h.facts.Began(task.Join) { // it may run pods already, so its runtime waits for a drain
			return step.doing(installs(install.Images, install.Kubelet))
		}
		return step.doing(installs())
	})
	p.add(newcomers, atOnce, s.placeStep)
	p.add(filter(newcomers, func(h *host) bool { return h == founder }), 1, func(h *host) Step {
		becomeLead := func(ctx context.Context, e *execution, _ Step) error { return e.makeLead(ctx, h) }
		return stepf("init", "found the cluster, as %s at %s", h.facts.Name, h.facts.Address).doing(performs(task.Init), becomeLead, mark)
	})
	joinStep := func(h *host) Step {
		step := stepf("join", "join as the %s %s", h.Role, h.facts.Name).doing(join, mark)
		if h.ControlPlane() {
			step.etcd = addsMember
		}
		return step
	}
	p.add(filter(controlPlanes(newcomers), func(h *host) bool { return h != founder }), 1, joinStep)
	// The workers that join next find the final list stored.
	if final := controlPlanes(s.present()); s.goal.balanced {
		listChanges := len(controlPlanes(newcomers)) > 0 || !s.wasBalanced()
		balance := func(h *host) Step {
			if !listChanges && len(h.balancer) == 0 {
				return Step{}
			}
			return s.balancerStep(final, h == final[0])
		}
		p.add(final[:1], 1, balance)
		p.add(append(final[1:], workers(s.members())...), atOnce, balance)
	}
	p.add(workers(newcomers), atOnce, joinStep)
}
