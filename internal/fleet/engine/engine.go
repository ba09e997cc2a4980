// Package engine does for every verb what is the same for all: it connects, locks, surveys, guards, asks and carries out.
// It knows no verb, and keeps no state, so the run after an interrupted one plans what is left.
package engine

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/survey"
	"slipway/internal/release"
)

// Planner turns a snapshot into a plan. It may ask the hosts and the API, and changes nothing.
type Planner func(context.Context, *Session, *survey.Snapshot) (Plan, error)

// Verb is a command that changes a fleet.
type Verb struct {
	// Command is its row in the table of conditions.
	Command condition.Command
	// ControlPlanesOnly dials no worker.
	ControlPlanesOnly bool
	// SkipUnreachable goes on without the hosts that do not answer, as long as one control plane does.
	SkipUnreachable bool
	// RemovesHosts takes the time to tell whether an absent host that cannot be reached is dead.
	RemovesHosts bool
	// Rescues goes on when the cluster can only be read in part.
	Rescues bool
	// RollsOut starts at a gate at which an earlier run has stopped, even with nothing else to do. Any verb does so before it disturbs a node.
	RollsOut bool
	// LeavesNoTrace keeps a verb out of the cluster's history: it only tries something, or leaves no API to tell how it ended.
	LeavesNoTrace bool

	// Prepare, if set, comes before any host is dialled.
	Prepare func(*Session) error
	// Resume, if set, is asked first when no API server answers. It plans the end of work that was cut off while it had the API down.
	Resume Planner
	Plan   Planner
	// Finish, if set, follows the last plan.
	Finish func(context.Context, *Run, *Result) error
}

// Result is what a run did, or in a dry run would do.
type Result struct {
	KubernetesVersion string `json:"kubernetesVersion"`
	// Trial is the version of the programs that emulate KubernetesVersion.
	Trial string `json:"trial,omitempty"`
	// Path lists the versions of an upgrade across several minors.
	Path  []string `json:"path,omitempty"`
	Steps []Step   `json:"steps"`
	// Summary is that of the first plan.
	Summary *Summary `json:"summary,omitempty"`
	Applied bool     `json:"applied"`
	// HandEdits reports edits that the plan would lose, and at which apply therefore stops.
	HandEdits bool `json:"handEdits,omitempty"`
	// Left counts the steps that --hosts and --pool have kept for a later run.
	Left int `json:"left,omitempty"`
	// Kubeconfig is the administrator's, on this machine.
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// maxPlans allows for plans that bring the API back, finish an upgrade and do the rest, and then for the stages of the security Settings.
// The count starts again with each version.
const maxPlans = 8

// Run carries the verb out on a file's fleet, or with no file on this machine.
func (v Verb) Run(ctx context.Context, file *config.File, options Options) (Result, error) {
	s, err := newSession(file, options)
	if err != nil {
		return Result{}, err
	}
	defer s.close()
	result := Result{Steps: []Step{}}
	err = v.run(ctx, s, &result)
	if err != nil && ctx.Err() != nil {
		err = because(finding.Errorf("", "interrupted").Next("run the same command again to carry on"), err)
	}
	return result, s.forOperator(err)
}

// because puts the real cause in the place of an error, whose warnings stay.
func because(cause, err error) error {
	return append(finding.From(cause), finding.From(err).With(finding.Warning)...)
}

func (v Verb) run(ctx context.Context, s *Session, result *Result) error {
	if v.Prepare != nil {
		if err := v.Prepare(s); err != nil {
			return err
		}
	}
	s.connect(ctx, v.ControlPlanesOnly, true)
	hosts := s.hosts()
	unreachable := Unreachable(hosts.Where((*survey.Host).Present)) // a host that is to be absent may well be dead
	if v.SkipUnreachable && hosts.ControlPlanes().Any((*survey.Host).Reachable) {
		unreachable = unreachable.Ignoring([]string{"all"})
	}
	if err := s.Judge(unreachable); err != nil {
		return err
	}
	if err := s.sendSlipway(ctx); err != nil {
		return err
	}
	if s.DryRun {
		return v.converge(ctx, s, result)
	}
	locked, err := s.lock(ctx)
	defer s.locks.releaseAll()
	if err != nil {
		return err
	}
	if !v.LeavesNoTrace {
		s.logbook = &logbook{}
	}
	err = v.converge(locked, s, result)
	if err != nil && locked.Err() != nil { // the lock is lost
		err = because(context.Cause(locked), err)
	}
	s.logbook.end(ctx, err)
	return err
}

// converge plans and carries out until a plan is the last.
func (v Verb) converge(ctx context.Context, s *Session, result *Result) error {
	var version string
	for plans := 0; plans < maxPlans; plans++ {
		snapshot, err := v.survey(ctx, s)
		if err != nil {
			return err
		}
		if release.Older(version, snapshot.Version()) {
			plans = 0
		}
		version = cmp.Or(snapshot.Version(), version)

		plan, err := v.plan(ctx, s, snapshot)
		if err != nil {
			return err
		}
		run := newRun(s, snapshot)
		if err := v.approve(ctx, run, &plan, result); err != nil {
			return err
		}
		if s.DryRun {
			return nil
		}

		result.Applied = len(result.Steps) > 0
		s.logbook.begin(ctx, run, plan)
		if err := run.carryOut(ctx, plan); err != nil {
			return err
		}
		if plan.Partial {
			continue
		}
		if v.Finish == nil {
			return nil
		}
		return v.Finish(ctx, run, result)
	}
	return finding.Errorf("", "the work that an earlier run began is still not finished").Next("see `slipway doctor`")
}

// approve takes a plan past the guards, a saved plan and the operator.
func (v Verb) approve(ctx context.Context, r *Run, plan *Plan, result *Result) error {
	if err := r.guard(ctx, *plan); err != nil {
		return err
	}
	if v.RollsOut || plan.Has(disturbsPods) {
		if err := r.planGates(ctx, plan); err != nil {
			return err
		}
	}
	plan.Summary = summarize(*plan, r.Snapshot)
	if r.Vet != nil {
		if err := r.Vet(ctx, r, *plan); err != nil {
			return err
		}
	}
	result.add(*plan, r.Snapshot)
	if plan.Empty() || r.Review == nil {
		return nil
	}
	return r.Review(*plan)
}

func (v Verb) survey(ctx context.Context, s *Session) (*survey.Snapshot, error) {
	hosts := s.hosts()
	snapshot := survey.New(s.Fleet, hosts)
	if v.SkipUnreachable {
		snapshot = survey.New(s.Fleet, hosts.Where((*survey.Host).Reachable))
		snapshot.Skipped = hosts.Except((*survey.Host).Reachable)
	}
	if err := s.lookEverywhere(ctx, snapshot.All()); err != nil {
		return nil, err
	}
	if err := s.Judge(s.choose(snapshot.All())); err != nil {
		return nil, err
	}
	err := survey.Take(ctx, snapshot, s.probe())
	if v.RemovesHosts {
		survey.ListenForAbsent(ctx, snapshot)
	}
	if v.Rescues {
		err = ctx.Err()
	}
	return snapshot, err
}

func (v Verb) plan(ctx context.Context, s *Session, snapshot *survey.Snapshot) (Plan, error) {
	// A recovery keeps the API down itself, and leaves hosts that no other verb could make sense of.
	if v.Resume != nil && snapshot.Cluster != nil && snapshot.Cluster.Lead == nil && !snapshot.Recovering() && !snapshot.IsDown() {
		plan, err := v.Resume(ctx, s, snapshot)
		if err != nil || !plan.Empty() {
			plan.Partial = true
			return plan, err
		}
	}
	if err := s.Judge(condition.Check(v.Command, snapshot.Conditions()...)); err != nil {
		return Plan{}, err
	}
	return v.Plan(ctx, s, snapshot)
}

func (r *Result) add(plan Plan, snapshot *survey.Snapshot) {
	r.KubernetesVersion, r.Trial = plan.Version, plan.Trial
	if plan.Version == "" {
		r.KubernetesVersion, r.Trial = snapshot.Version(), snapshot.Trial()
	}
	if r.Path == nil {
		r.Path = plan.Versions
	}
	if r.Summary == nil && !plan.Empty() {
		r.Summary = &plan.Summary
	}
	steps := plan.Steps()
	r.Steps = append(r.Steps, steps...)
	r.Left = plan.Left
	r.HandEdits = slices.ContainsFunc(steps, func(step Step) bool { return step.LosesEdits })
}
