package staticpod

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// Pause keeps an API server away while an etcd that it cannot do without gets its first pod. Left running, it would hold
// the kubelet's requests until their timeouts, and that pod would start minutes late. Its manifest means the same throughout.
type Pause struct {
	Node *node.Node
	Spec *config.Spec
}

func (p Pause) server() Replacement { return Replacement{Spec: p.Spec, Component: layout.APIServer} }

// Begin ends the API server, while its etcd still answers.
func (p Pause) Begin() plan.Planner {
	return plan.Then(func(_ context.Context, v plan.View) ([]plan.Change, error) {
		return planRestartByTwin(v, p.Spec.Layout, layout.APIServer, "restart "+layout.APIServer+", which would hold its etcd's start up")
	}, func(ctx context.Context, v plan.View) error { return retire(ctx, v, p.Spec, layout.APIServer) })
}

// EndSteps let it start again. They do nothing where no pause has begun.
func (p Pause) EndSteps() []plan.Step {
	phase := node.PodPhase(layout.APIServer)
	return []plan.Step{
		{Name: phase + "/release", Plan: plan.Then(nil, p.server().AwaitEnd)},
		{Name: phase + "/start", Plan: p.server().PlanStart},
	}
}

// Wait lasts until an API server that was paused is ready.
func (p Pause) Wait(ctx context.Context, v plan.View) error {
	if !slices.Contains(v.Written(), p.Spec.Layout.Manifest(layout.APIServer)) { // also after a rollback
		return nil
	}
	return (&Rollout{Node: p.Node, Spec: p.Spec}).waitServing(ctx, v, p.Spec, layout.APIServer)
}
