// Package fleet brings a whole cluster up to one file. It looks at every host over SSH, makes one plan from
// what it finds, and carries that out by running slipway on the hosts. It keeps no state of its own,
// so the run after an interrupted one plans what is left.
package fleet

import (
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// Options are the choices that are not part of the file.
type Options struct {
	// DryRun stops at the plan.
	DryRun bool
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	Edits   node.EditPolicy
	Dialer  *remote.Dialer
	// Operator says who is at work, to anyone else who tries.
	Operator string
	// Report is told of each host's progress and warnings, from many goroutines. A "step" event ends a piece of work.
	Report func(ui.Event)
	// Review is shown each plan that has steps. An error stops the run.
	Review func(Plan) error
}

// Result is what a run did, or in a dry run would do.
type Result struct {
	KubernetesVersion string `json:"kubernetesVersion"`
	Steps             []Step `json:"steps"`
	Applied           bool   `json:"applied"`
	// Kubeconfig is the administrator's, on this machine.
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// run is one command at work on a fleet.
type run struct {
	Options
	state
	// said holds the warnings so far: preflight finds each once before the plan, and again on the way.
	said warnings
}

// maxPlans allows for a plan that brings the API back, one that finishes an upgrade, and one for the rest.
const maxPlans = 3

// Apply brings the hosts and their cluster up to a file that has a Fleet.
func Apply(ctx context.Context, file *config.File, options Options) (Result, error) {
	r, err := newRun(file, options)
	if err != nil {
		return Result{}, err
	}
	defer r.disconnect()
	result, err := r.apply(ctx)
	if err != nil && ctx.Err() != nil {
		err = finding.Errorf("", "interrupted").Next("run the same command again to carry on")
	}
	return result, err
}

func (r *run) apply(ctx context.Context) (Result, error) {
	result := Result{Steps: []Step{}}
	if err := r.connect(ctx).Err(); err != nil {
		return result, err
	}
	if err := r.sendSlipway(ctx); err != nil {
		return result, err
	}
	if !r.DryRun {
		var unlock func()
		var err error
		if ctx, unlock, err = r.lock(ctx); err != nil {
			return result, err
		}
		defer unlock()
	}
	err := r.converge(ctx, &result)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // the lock is lost
	}
	return result, err
}

func (r *run) converge(ctx context.Context, result *Result) error {
	for range maxPlans {
		plan, err := r.makePlan(ctx)
		if err != nil {
			return err
		}
		result.KubernetesVersion, result.Steps = r.goal.version, append(result.Steps, plan.Steps()...)
		if len(plan.stages) > 0 {
			if err := r.Review(plan); err != nil {
				return err
			}
		}
		if r.DryRun {
			return nil
		}
		result.Applied = len(result.Steps) > 0
		if err := r.carryOut(ctx, plan); err != nil {
			return err
		}
		if !plan.Partial {
			result.Kubeconfig, err = r.writeKubeconfig()
			return err
		}
	}
	return finding.Errorf("", "the work that an earlier run began is still not finished").Next("see `slipway doctor -f %s`", r.file.Name)
}

// makePlan changes nothing.
func (r *run) makePlan(ctx context.Context) (Plan, error) {
	if err := r.survey(ctx); err != nil {
		return Plan{}, err
	}
	if err := r.judge(r.decide()); err != nil {
		return Plan{}, err
	}
	if err := r.preview(ctx); err != nil {
		return Plan{}, err
	}
	plan := r.plan()
	found := slices.Concat(r.guardQuorum(plan), r.checkDrains(ctx, plan))
	if !plan.Partial {
		found = append(found, check.PlacementOn(r.comingNodes(), r.manifests)...)
	}
	return plan, r.judge(found.Ignoring(r.Ignored))
}
