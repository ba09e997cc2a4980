package node

import (
	"slices"

	"slipway/internal/condition"
	"slipway/internal/host"
	"slipway/internal/plan"
)

// Options say how any command that changes a node runs.
type Options struct {
	// Program is the name that the binary was started under.
	Program string
	DryRun  bool
	// Phase is the one phase to run, or empty for the whole command.
	Phase      string
	SkipPhases []string
	// Command is the run's row in the table of conditions, where its operation does not tell.
	Command condition.Command
	// Serial runs the steps one by one.
	Serial bool
	Report func(plan.Event)
}

// Runs reports whether the step of this name is part of the run.
func (o Options) Runs(step string) bool {
	if o.Phase != "" {
		return plan.Under(step, o.Phase)
	}
	return !slices.ContainsFunc(o.SkipPhases, func(skipped string) bool { return plan.Under(step, skipped) })
}

// Ignoring lets a dry run go on without a container runtime.
func (o Options) Ignoring(checks []string) []string {
	if o.DryRun {
		return append(slices.Clone(checks), "CRI")
	}
	return checks
}

// RequirePrivilege comes before the lock and the state, which only root can open.
func (o Options) RequirePrivilege(ignored []string) error {
	if !o.Runs(Preflight) {
		return nil
	}
	return host.Privileged().Ignoring(ignored).Err()
}
