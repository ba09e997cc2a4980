package fleet

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/release"
	"slipway/internal/ui"
)

// verb is a command that changes a fleet. The engine connects, locks, surveys, guards, asks and carries out.
type verb struct {
	// prepare, if set, comes before any host is dialled.
	prepare func(*run) error
	// withoutTheSilent leaves out the hosts that do not answer, where other verbs refuse.
	withoutTheSilent bool
	// plan changes nothing. It works from a fresh survey, so the run after an interrupted one plans what is left.
	plan func(*run, context.Context) (Plan, error)
	// finish, if set, follows the last plan.
	finish func(*run, context.Context, *Result) error
}

// maxPlans allows for plans that bring the API back, finish an upgrade and do the rest, and then for the stages of the security Settings.
// The count starts again with each version.
const maxPlans = 7

func (v verb) run(ctx context.Context, file *config.File, options Options) (Result, error) {
	r, err := newRun(file, options)
	if err == nil && v.prepare != nil {
		err = v.prepare(r)
	}
	if err != nil {
		return Result{}, err
	}
	defer r.disconnect()
	result := Result{Steps: []Step{}}
	found := r.connect(ctx)
	if v.withoutTheSilent && len(controlPlanes(r.reachable())) > 0 {
		found, r.hosts = found.Ignoring([]string{"all"}), r.reachable()
	}
	if err = r.judge(found); err == nil {
		err = r.locked(ctx, func(ctx context.Context) error { return r.converge(ctx, v, &result) })
	}
	if err != nil && ctx.Err() != nil {
		err = append(finding.List{finding.Errorf("", "interrupted").Next("run the same command again to carry on")}, finding.From(err).With(finding.Warning)...)
	}
	return result, err
}

// locked does the work once every host has slipway and, unless it is a dry run, the fleet's lock is held.
func (r *run) locked(ctx context.Context, do func(context.Context) error) error {
	if err := r.sendSlipway(ctx); err != nil {
		return err
	}
	if r.DryRun {
		return do(ctx)
	}
	ctx, err := r.lock(ctx)
	defer r.locks.releaseAll()
	if err != nil {
		return err
	}
	if err = do(ctx); err != nil && ctx.Err() != nil { // the lock is lost
		return append(finding.From(context.Cause(ctx)), finding.From(err).With(finding.Warning)...)
	}
	return err
}

func (r *run) converge(ctx context.Context, v verb, result *Result) error {
	for plans, version := 0, ""; plans < maxPlans; plans++ {
		if err := r.survey(ctx); err != nil {
			return err
		}
		if release.Older(version, r.running()) {
			plans = 0
		}
		version = cmp.Or(r.running(), version)
		plan, err := v.plan(r, ctx)
		if err == nil {
			err = r.judge(slices.Concat(r.guardQuorum(plan), r.checkDrains(ctx, plan)).Ignoring(r.Ignored))
		}
		if err != nil {
			return err
		}
		if result.Trial = r.goal.trial; result.Path == nil {
			result.Path = r.goal.path
		}
		result.KubernetesVersion, result.Steps = r.goal.version, append(result.Steps, plan.Steps()...)
		result.Left, result.HandEdits = plan.left, slices.ContainsFunc(plan.Steps(), Step.losesEdits)
		if len(plan.stages) > 0 {
			err = r.Review(plan)
		}
		if err != nil || r.DryRun {
			return err
		}
		result.Applied = len(result.Steps) > 0
		switch err := r.carryOut(ctx, plan); {
		case err != nil:
			return err
		case plan.Partial:
		case v.finish == nil:
			return nil
		default:
			return v.finish(r, ctx, result)
		}
	}
	return finding.Errorf("", "the work that an earlier run began is still not finished").Next("see `slipway doctor -f %s`", r.file.Name)
}

// execution is one plan being carried out.
type execution struct {
	*run
	invitation invitation
	// outOfService has the names of the Nodes that this run has cordoned, or found so, and not put back.
	outOfService sync.Map
}

func (r *run) carryOut(ctx context.Context, plan Plan) error {
	e := &execution{run: r}
	if plan.cleanUp != nil {
		defer plan.cleanUp(e, ctx)
	}
	for _, stage := range plan.stages {
		if err := e.runStage(ctx, stage); err != nil {
			return append(finding.From(err), e.leftCordoned()...)
		}
	}
	return nil
}

// runStage starts nothing after a failure, and lets what is under way finish.
func (e *execution) runStage(ctx context.Context, stage stage) error {
	var (
		mu       sync.Mutex
		failures finding.List
	)
	each(stage.steps, stage.atOnce, func(step Step) {
		mu.Lock()
		stopped := len(failures) > 0
		mu.Unlock()
		if stopped {
			return
		}
		err := e.runStep(ctx, step)
		if err == nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for _, f := range finding.From(err) {
			if step.host != nil {
				f = about(f, step.host)
			}
			failures = append(failures, f)
		}
	})
	if len(failures) > 0 {
		return failures
	}
	return nil
}

func (e *execution) runStep(ctx context.Context, step Step) error {
	started := time.Now()
	e.note(step, step.Summary)
	var parts []work
	if step.drains {
		parts = append(parts, drain)
	}
	if step.etcd == restartsMember {
		parts = append(parts, awaitSpareMember)
	}
	if parts = append(parts, step.work...); step.proof != nil {
		parts = append(parts, step.proof, returnToService, awaitWorkloads)
	}
	for _, part := range parts {
		if err := part(ctx, e, step); err != nil {
			return err
		}
	}
	e.Report(ui.Event{Type: "step", Host: step.Host, Step: string(step.Action), Message: step.Summary, Seconds: time.Since(started).Seconds()})
	return nil
}

func (e *execution) note(step Step, message string) {
	e.Report(ui.Event{Type: "progress", Host: step.Host, Step: string(step.Action), Message: message})
}
