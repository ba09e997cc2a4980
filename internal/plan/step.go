// Package plan is the runner. Steps read the real state and return changes; only the runner writes.
// It knows nothing of Kubernetes.
package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Step is one piece of work. Plan and Wait may each be nil.
type Step struct {
	// Name is a path, such as "certs/apiserver".
	Name string
	// After orders this step behind others. "certs" means every step under that path.
	After []string
	// Plan returns what must change, in order. It runs again when a change turns out stale.
	Plan Planner
	// Wait is the postcondition. It runs even when nothing changed, but not in a dry run.
	Wait func(context.Context, View) error
}

// Under reports whether a step's name is path or lies below it.
func Under(name, path string) bool {
	return name == path || strings.HasPrefix(name, path+"/")
}

// Select keeps the work of the steps that chosen accepts. The others stay as empty steps,
// so that ordering holds through them.
func Select(steps []Step, chosen func(name string) bool) []Step {
	selected := slices.Clone(steps)
	for i, step := range selected {
		if !chosen(step.Name) {
			selected[i].Plan, selected[i].Wait = nil, nil
		}
	}
	return selected
}

// predecessors resolves After to indexes. A step may follow only steps listed before it,
// which rules out cycles and makes the list itself a valid order.
func predecessors(steps []Step) ([][]int, error) {
	before := make([][]int, len(steps))
	for i, step := range steps {
		for _, path := range step.After {
			known := len(before[i])
			for j, earlier := range steps[:i] {
				if Under(earlier.Name, path) {
					before[i] = append(before[i], j)
				}
			}
			if len(before[i]) == known {
				return nil, fmt.Errorf("step %q follows %q, which is not listed before it", step.Name, path)
			}
		}
	}
	return before, nil
}

// Planner returns what must change.
type Planner = func(context.Context, View) ([]Change, error)

// With gives a planner its last argument, which is usually the Spec.
func With[T any](argument T, planner func(context.Context, View, T) ([]Change, error)) Planner {
	return func(ctx context.Context, v View) ([]Change, error) { return planner(ctx, v, argument) }
}

// Then follows a planner's changes with work that has no name, such as a wait that may have to step in. planner may be nil.
func Then(planner Planner, work func(context.Context, View) error) Planner {
	return func(ctx context.Context, v View) (changes []Change, err error) {
		if planner != nil {
			changes, err = planner(ctx, v)
		}
		return append(changes, Action{Do: func(ctx context.Context) error { return work(ctx, v) }}), err
	}
}

// Always plans the same changes, whatever it would see.
func Always(changes ...Change) Planner {
	return func(context.Context, View) ([]Change, error) { return changes, nil }
}

// Last adds a step that follows all the others.
func Last(steps []Step, last Step) []Step {
	for _, step := range steps {
		last.After = append(last.After, step.Name)
	}
	return append(steps, last)
}

// InOrder makes each step follow the one before it.
func InOrder(steps []Step) []Step {
	for i := 1; i < len(steps); i++ {
		steps[i].After = []string{steps[i-1].Name}
	}
	return steps
}
