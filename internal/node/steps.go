package node

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/config"
	"slipway/internal/plan"
)

type (
	planFunc     = func(context.Context, plan.View) ([]plan.Change, error)
	specPlanFunc = func(context.Context, plan.View, *config.Spec) ([]plan.Change, error)
)

func withSpec(spec *config.Spec, planner specPlanFunc) planFunc {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) { return planner(ctx, v, spec) }
}

// rendered plans what one of render's functions returns.
func rendered(spec *config.Spec, objects func(*config.Spec) ([]runtime.Object, error)) planFunc {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return planRendered(ctx, v, spec, objects)
	}
}

const stepFinish = "finish"

// finalStep follows all the others.
func finalStep(others []plan.Step, planner planFunc) plan.Step {
	final := plan.Step{Name: stepFinish, Plan: planner}
	for _, step := range others {
		final.After = append(final.After, step.Name)
	}
	return final
}

func controlPlanePhase(component string) string {
	return "control-plane/" + strings.TrimPrefix(component, "kube-")
}

func kubeconfigPhase(file string) string { return strings.TrimSuffix(file, ".conf") }

func list(names []string) string { return strings.Join(names, ", ") }

// inOrder makes each step follow the one before it.
func inOrder(steps []plan.Step) []plan.Step {
	for i := 1; i < len(steps); i++ {
		steps[i].After = []string{steps[i-1].Name}
	}
	return steps
}
