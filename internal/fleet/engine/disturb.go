package engine

import (
	"context"
	"errors"
	"slices"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/service"
	"slipway/internal/fleet/survey"
)

func disturbsPods(e agent.Effects) bool    { return e.DisturbsPods }
func replacesPods(e agent.Effects) bool    { return e.ReplacesPods }
func endsNode(e agent.Effects) bool        { return e.EndsNode }
func restartsKubelet(e agent.Effects) bool { return e.RestartsKubelet }

// endsEveryPod reports work that no pod outlives, as pods do outlive a restart of the kubelet or of containerd.
func endsEveryPod(e agent.Effects) bool { return e.EndsNode || e.Reboots || e.EndsPods }

// Drains reports whether the engine will take a host's node out of service for a step.
// A lone node is not drained unless it goes for good, since its pods have nowhere to go.
func Drains(s *survey.Snapshot, h *survey.Host, step Step) bool {
	if h == nil || !step.Has(disturbsPods) || s.NodeOf(h) == nil {
		return false
	}
	if s.Fleet.Rollout.SkipDrain && !step.Has(endsEveryPod) {
		return false
	}
	return step.Has(endsNode) || s.IsMember(h) && len(s.Cluster.Nodes) > 1
}

// planDrains marks the steps that drain, and finds what would stop a drain half way through the fleet.
func planDrains(ctx context.Context, r *Run, plan Plan) finding.List {
	var found finding.List
	checked := map[*survey.Host]bool{}
	for _, stage := range plan.Stages {
		for i := range stage.Steps {
			step := &stage.Steps[i]
			if !Drains(r.Snapshot, step.On, *step) {
				continue
			}
			step.drains = true
			step.Summary = "drain, then " + step.Summary
			if checked[step.On] {
				continue
			}
			checked[step.On] = true
			for _, f := range r.Node(*step).CheckDrain(ctx) {
				found = append(found, survey.About(f, step.On))
			}
		}
	}
	return found
}

// Node is that of a step's host.
func (r *Run) Node(step Step) service.Node {
	name := step.On.Facts.Name
	if own := r.Snapshot.NodeOf(step.On); own != nil {
		name = own.Name
	}
	return service.Node{
		API:              r.api,
		Name:             name,
		ControlPlane:     r.lead.Facts.Name,
		Timeout:          r.Fleet.Rollout.DrainTimeout.Duration,
		DeletesEmptyDirs: r.Fleet.Rollout.DeleteEmptyDirData,
		DNSTurn:          &r.dnsTurn,
		Ignored:          r.Ignored,
		Note:             func(text string) { r.Note(step, text) },
	}
}

// drain puts a node that it could not empty back in service, unless an earlier run had begun work on it.
func (r *Run) drain(ctx context.Context, step Step) error {
	node := r.Node(step)
	ours, err := node.Cordon(ctx)
	if ours {
		r.done.edit(func() { r.done.cordoned = append(r.done.cordoned, node.Name) })
	}
	if err != nil {
		return err
	}
	err = node.Drain(ctx)
	if err != nil && ctx.Err() == nil && !r.Snapshot.Cordoned(step.On) {
		return errors.Join(err, r.uncordon(ctx, node))
	}
	return err
}

func (r *Run) uncordon(ctx context.Context, node service.Node) error {
	if err := node.Uncordon(ctx); err != nil {
		return err
	}
	r.forgetCordon(node.Name)
	return nil
}

func (r *Run) forgetCordon(name string) {
	r.done.edit(func() {
		r.done.cordoned = slices.DeleteFunc(r.done.cordoned, func(other string) bool { return other == name })
	})
}

// returnToService proves a node that a step has disturbed, and waits for the workloads that left it.
func (r *Run) returnToService(ctx context.Context, step Step) error {
	if step.On != nil && step.On.Etcd() {
		return r.proveEtcdHost(ctx, step)
	}
	if step.On == nil || !r.Snapshot.IsMember(step.On) || r.api == nil {
		return nil
	}
	node := r.Node(step)
	if step.Has(endsNode) {
		r.forgetCordon(node.Name)
		return nil
	}
	settles := step.Returns || step.Has(replacesPods)
	if !step.drains && !settles && !step.Has(restartsKubelet) {
		return nil
	}
	if err := r.prove(ctx, step, settles); err != nil {
		return err
	}
	if err := r.uncordon(ctx, node); err != nil {
		return err
	}
	return node.AwaitWorkloads(ctx)
}
