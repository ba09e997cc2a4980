package plan

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/internal/finding"
	"slipway/internal/redact"
)

// Runner carries steps out. The zero value writes files, reports nothing and keeps no journal on disk.
type Runner struct {
	// Store may be nil: then no object exists, and only a dry run can change one.
	Store   Store
	Journal *Journal
	// DryRun applies changes to an overlay in memory, which later steps and runs see.
	DryRun bool
	// Serial runs the steps one by one, in the order listed.
	Serial bool
	// Report is called for one event at a time.
	Report func(Event)

	// Secrets are hidden in every event. It meets those of each file and object that passes through.
	Secrets *redact.Redactor

	prepare   sync.Once
	reporting sync.Mutex
	overlay   overlay
	// fileLocks has a mutex for each path, since steps that run side by side may want the same file.
	fileLocks sync.Map
}

// EventKind says what an Event tells.
type EventKind int

// The kinds of event.
const (
	// Changed follows each change. Text says what was done, or in a dry run what would be.
	Changed EventKind = iota
	Noted
	Warned
	// Finished follows each step that had work, with Started and Elapsed.
	Finished
)

// Event is something that happened in a step.
type Event struct {
	Kind EventKind
	Step string
	Text string
	// Diff is set in a dry run, unless the content is secret.
	Diff    string
	Finding finding.Finding
	Started time.Time
	Elapsed time.Duration
}

// How often a step is planned again while others keep changing its objects.
const staleLimit = 10

// Run starts each step when those before it are done. On a failure it cancels the rest,
// waits for them, and returns the first cause.
func (r *Runner) Run(ctx context.Context, steps []Step) error {
	before, err := predecessors(steps)
	if err != nil {
		return err
	}
	done := make([]chan struct{}, len(steps))
	for i := range done {
		done[i] = make(chan struct{})
	}
	group, ctx := errgroup.WithContext(ctx)
	if r.Serial {
		group.SetLimit(1)
	}
	for i, step := range steps {
		group.Go(func() error {
			for _, earlier := range before[i] {
				select {
				case <-done[earlier]:
				case <-ctx.Done():
				}
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := r.runStep(ctx, step); err != nil {
				return err
			}
			close(done[i])
			return nil
		})
	}
	return group.Wait()
}

// View reads as the named step would, for callers outside a run.
func (r *Runner) View(step string) View {
	r.journal()
	return View{runner: r, step: step}
}

// journal sets the runner up at first use. A dry run gets a copy of the Journal.
func (r *Runner) journal() *Journal {
	r.prepare.Do(func() {
		if r.Secrets == nil {
			r.Secrets = redact.New()
		}
		switch {
		case r.Journal == nil:
			r.Journal = &Journal{record: newRecord()}
		case r.DryRun:
			r.Journal = r.Journal.detached()
		}
	})
	return r.Journal
}

func (r *Runner) runStep(ctx context.Context, step Step) error {
	if step.Plan == nil && step.Wait == nil {
		return nil
	}
	view, started := r.View(step.Name), time.Now()
	if step.Plan != nil {
		err := r.converge(ctx, step, view)
		for tries := 1; errors.Is(err, ErrStale) && tries < staleLimit; tries++ {
			err = r.converge(ctx, step, view)
		}
		if err != nil {
			return err
		}
	}
	if step.Wait != nil && !r.DryRun {
		if err := step.Wait(ctx, view); err != nil {
			return err
		}
	}
	r.report(Event{Kind: Finished, Step: step.Name, Started: started, Elapsed: time.Since(started)})
	return nil
}

func (r *Runner) converge(ctx context.Context, step Step, view View) error {
	changes, err := step.Plan(ctx, view)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if err := ctx.Err(); err != nil {
			return err
		}
		switch change := change.(type) {
		case File:
			err = r.applyFile(view, change)
		case Object:
			err = r.applyObject(ctx, view, change)
		case Action:
			err = r.applyAction(ctx, view, change)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) report(event Event) {
	if r.Report != nil {
		r.reporting.Lock()
		defer r.reporting.Unlock()
		event.Text, event.Finding = r.Secrets.ScrubKnown(event.Text), event.Finding.Rewrite(r.Secrets.ScrubKnown)
		r.Report(event)
	}
}

// Scrub hides the secrets in an error, which may quote a flag or a component's log.
func (r *Runner) Scrub(err error) error {
	if err == nil {
		return nil
	}
	r.journal()
	var clean finding.List
	for _, f := range finding.From(err) {
		clean = append(clean, f.Rewrite(r.Secrets.ScrubKnown))
	}
	return clean
}
