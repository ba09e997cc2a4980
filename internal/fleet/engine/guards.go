package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// guard protects one thing. It goes by the tasks' effects alone, so no verb can forget it.
type guard struct {
	name string
	// plan judges the whole plan, before the operator is asked.
	plan func(context.Context, *Run, Plan) finding.List
	// before looks again just before a task is sent, since the cluster may have changed meanwhile.
	before func(context.Context, *Run, *survey.Host, agent.Effects) error
}

var guards = []guard{
	{name: "conditions", plan: checkConditions},
	{name: "parts", plan: checkParts},
	{name: "order", plan: checkOrder},
	{name: "whole cluster", plan: checkWhole},
	{name: "way down", plan: checkWayDown, before: refuseUnsaved},
	{name: "quorum", plan: checkStops, before: awaitSpareMember},
	{name: "removal", plan: checkRemovals, before: awaitRemovableMember},
	{name: "dialled", before: awaitOtherMembersDialled},
	{name: "data", plan: checkDeletions, before: awaitDataElsewhere},
	{name: "api server", before: awaitOtherAPIServer},
	{name: "late nodes", before: refuseLateNodes},
	{name: "drain", plan: planDrains},
}

// guard stops at the first that refuses: the later ones would only repeat it.
func (r *Run) guard(ctx context.Context, plan Plan) error {
	for _, g := range guards {
		if g.plan == nil {
			continue
		}
		if err := r.Judge(g.plan(ctx, r, plan)); err != nil {
			return err
		}
	}
	return nil
}

// staleLook is the age from which a guard's look no longer counts as made just before the task.
const staleLook = 2 * time.Second

// guardTask looks again before a task is sent. If one guard has had to wait, something is wrong that the earlier ones
// may not have seen, so all look once more.
func (r *Run) guardTask(ctx context.Context, h *survey.Host, effects agent.Effects) error {
	look := func() error {
		for _, g := range guards {
			if g.before == nil {
				continue
			}
			if err := g.before(ctx, r, h, effects); err != nil {
				return err
			}
		}
		return nil
	}
	began := time.Now()
	if err := look(); err != nil || time.Since(began) < staleLook {
		return err
	}
	return look()
}

// eachTask visits a plan's tasks in the order in which they start. The host is nil for one that goes to the lead.
func eachTask(plan Plan, visit func(*survey.Host, agent.Effects)) {
	for _, step := range plan.Steps() {
		step.eachTask(visit)
	}
}

func (s Step) eachTask(visit func(*survey.Host, agent.Effects)) {
	for _, work := range s.Work {
		switch {
		case work.task == nil:
		case work.onLead:
			visit(nil, work.effects)
		default:
			visit(s.On, work.effects)
		}
	}
}

func checkConditions(_ context.Context, r *Run, plan Plan) finding.List {
	commands := slices.Clone(plan.Commands)
	eachTask(plan, func(_ *survey.Host, effects agent.Effects) {
		if !slices.Contains(commands, effects.Command) {
			commands = append(commands, effects.Command)
		}
	})
	present := r.Snapshot.Conditions()
	var found finding.List
	for _, command := range commands {
		found = append(found, condition.Check(command, present...)...)
	}
	return found
}

// checkOrder holds a plan to: check everything, copy, and only then destroy.
func checkOrder(_ context.Context, r *Run, plan Plan) finding.List {
	var deleted *survey.Host
	var found finding.List
	eachTask(plan, func(h *survey.Host, effects agent.Effects) {
		if effects.Checks && deleted != nil && found == nil {
			found = finding.List{finding.Errorf(dataFinding, "the plan would delete the data of %s before it has made every check", deleted.Label()).
				Next("make these changes one at a time")}
		}
		if effects.DeletesData && r.hasMember(h) {
			deleted = h
		}
	})
	return found
}

const lastServerFinding = "LastAPIServer"

// awaitOtherAPIServer keeps the one API server that works from being stopped while the cluster's others are down.
func awaitOtherAPIServer(ctx context.Context, r *Run, h *survey.Host, effects agent.Effects) error {
	if !effects.StopsAPIServer || effects.Rescues || h.Facts.Endpoint == nil || r.api == nil || finding.Ignored(r.Ignored, lastServerFinding) {
		return nil
	}
	others := slices.Concat(r.Snapshot.Serving().Except(r.Snapshot.HasLostItsMember), r.done.joined).Except(h.Is)
	if len(others) == 0 {
		return nil
	}
	const triesToShowDown = 3
	failures := 0
	return wait.Until(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		var silence []string
		for _, other := range others {
			err := r.isReady(ctx, other)
			if err == nil {
				return nil
			}
			silence = append(silence, other.Label()+": "+err.Error())
		}
		// A server that is down has nothing to lose. One lost answer does not show that, nor does a try that the deadline has ended.
		if r.isReady(ctx, h) == nil {
			failures = 0
		} else if ctx.Err() == nil {
			failures++
		}
		if failures == triesToShowDown {
			return nil
		}
		return finding.Errorf(lastServerFinding, "it has the only API server that is ready, so that was not stopped").Quoting(silence...).
			Next("see `slipway doctor`, and run the same command again; or accept the outage with --ignore-preflight-errors=%s", lastServerFinding)
	})
}

// refuseLateNodes finds the nodes that have joined since the plan was made, and that the next keys would lock out.
func refuseLateNodes(ctx context.Context, r *Run, _ *survey.Host, effects agent.Effects) error {
	if !effects.LocksOutControlPlanes && !effects.LocksOutNodes || r.api == nil {
		return nil
	}
	var nodes []corev1.Node
	err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) (err error) {
		nodes, err = kube.ListNodes(ctx, r.api)
		return err
	})
	if err != nil {
		return err
	}
	var late []string
	for _, n := range nodes {
		if r.Snapshot.Node(n.Name) == nil && (effects.LocksOutNodes || render.IsControlPlane(n)) {
			late = append(late, n.Name)
		}
	}
	if late == nil {
		return nil
	}
	return finding.Errorf("PlanOutdated", "the node %s has joined since the plan was made, and would be locked out", strings.Join(late, ", ")).
		Next("list it in the file, and run the same command again")
}
