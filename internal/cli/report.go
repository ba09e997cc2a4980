package cli

import (
	"slices"

	"slipway/internal/finding"
	"slipway/internal/plan"
)

// useOutput switches to JSON events when --output asks for them.
func (a *app) useOutput(format string) error {
	if format != "text" && format != "json" {
		return finding.Errorf("", "--output %q is not a format of this command", format).Next("use text or json")
	}
	a.ui.JSON = format == "json"
	return nil
}

// reporter shows the runner's events.
func (a *app) reporter(dryRun bool) func(plan.Event) {
	return func(event plan.Event) {
		switch event.Kind {
		case plan.Changed:
			a.ui.Change(event.Step, event.Text, event.Diff, dryRun)
		case plan.Noted:
			a.ui.Progress(event.Step, event.Text)
		case plan.Warned:
			a.ui.Findings(event.Finding)
		case plan.Finished:
			a.ui.StepDone(event.Step, event.Elapsed)
		}
	}
}

// printTimings lists the steps that took a noticeable time, in the order in which they started.
func (a *app) printTimings(f *runFlags) {
	if !f.timings || len(f.finished) == 0 {
		return
	}
	slices.SortFunc(f.finished, func(x, y plan.Event) int { return x.Started.Compare(y.Started) })
	a.ui.Notef("%8s %8s  %s", "START", "TOOK", "STEP")
	for _, step := range f.finished {
		if step.Elapsed.Seconds() >= 0.01 {
			a.ui.Notef("%7.2fs %7.2fs  %s", step.Started.Sub(f.finished[0].Started).Seconds(), step.Elapsed.Seconds(), step.Step)
		}
	}
}

// finishChange ends a command whose changes have been reported one by one.
func (a *app) finishChange(result any, changed, dryRun bool, err error) error {
	switch {
	case err != nil:
		return err
	case a.ui.JSON:
		return a.ui.Result(result)
	case !changed:
		a.ui.Printf("There is nothing to change.\n")
	case dryRun:
		return a.finishDryRun(result)
	}
	return nil
}

func (a *app) finishDryRun(result any) error {
	if a.ui.JSON {
		return a.ui.Result(result)
	}
	a.ui.Printf("\nThis was a dry run: nothing was changed.\n")
	return nil
}
