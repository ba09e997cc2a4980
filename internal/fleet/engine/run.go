package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/ui"
)

// Run is one plan being carried out.
type Run struct {
	*Session
	// Snapshot is the one that the plan was made from.
	Snapshot *survey.Snapshot

	// lead, api and stored change only in a control plane's step, and those run alone.
	lead   *survey.Host
	api    *kube.Client
	stored config.Stored
	done   history

	dnsTurn sync.Mutex
}

// history is what the run has done so far, for its guards.
type history struct {
	mu sync.Mutex
	// copied are the hosts whose data has a copy, and joined those that have become control planes.
	copied, joined survey.Hosts
	// cordoned names the Nodes that this run has cordoned, or found so, and not put back.
	cordoned []string
}

func (h *history) edit(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *history) note(host *survey.Host, effects agent.Effects) {
	h.edit(func() {
		if effects.CopiesData {
			h.copied = append(h.copied, host)
		}
		if effects.AddsMember {
			h.joined = append(h.joined, host)
		}
	})
}

func newRun(s *Session, snapshot *survey.Snapshot) *Run {
	r := &Run{Session: s, Snapshot: snapshot}
	if c := snapshot.Cluster; c != nil {
		r.lead, r.api, r.stored = c.Lead, c.API, c.Stored
	}
	return r
}

// Lead is the control plane through which the run reaches the API. It is nil while none answers.
func (r *Run) Lead() *survey.Host { return r.lead }

// API is the lead's.
func (r *Run) API() *kube.Client { return r.api }

// Stored is the config that the cluster had when the lead was last followed.
func (r *Run) Stored() config.Stored { return r.stored }

// Follow makes a control plane the lead, with its facts read anew: the run has made it, or has changed its credentials.
func (r *Run) Follow(ctx context.Context, h *survey.Host) error {
	return r.follow(ctx, h, kube.RestartTimeout)
}

func (r *Run) follow(ctx context.Context, h *survey.Host, timeout time.Duration) error {
	fresh := *h
	if err := r.look(ctx, &fresh, r.Progress(h)); err != nil {
		return err
	}
	api, err := r.apiOf(&fresh, "https://"+r.Snapshot.Endpoint(&fresh))
	if err != nil {
		return err
	}
	stored, err := node.StoredPatiently(ctx, api, timeout)
	if err != nil {
		return err
	}
	r.lead, r.api, r.stored = &fresh, api, stored
	return nil
}

// Note tells of a step's progress.
func (r *Run) Note(step Step, message string) {
	r.Report(ui.Event{Type: "progress", Host: step.Host, Step: string(step.Action), Message: message})
}

// Tidy has hosts do their bookkeeping. That is no difference to anybody, and so has no step.
func (r *Run) Tidy(ctx context.Context, hosts survey.Hosts, task agent.Chore) error {
	return r.Everywhere(hosts, func(h *survey.Host, listen agent.Listener) error { return r.client(h).Do(ctx, task, listen) })
}

func (r *Run) carryOut(ctx context.Context, plan Plan) error {
	if plan.CleanUp != nil {
		defer plan.CleanUp(ctx, r)
	}
	for _, stage := range plan.Stages {
		failures := r.runStage(ctx, stage)
		if len(failures) == 0 {
			continue
		}
		if cordoned := slices.Sorted(slices.Values(r.done.cordoned)); len(cordoned) > 0 {
			failures = append(failures, check.LeftCordoned(cordoned))
		}
		return failures
	}
	return nil
}

// runStage starts nothing after a failure, and lets what is under way finish.
func (r *Run) runStage(ctx context.Context, stage Stage) finding.List {
	var (
		mu       sync.Mutex
		failures finding.List
	)
	Each(stage.Steps, stage.AtOnce, func(_ int, step Step) {
		mu.Lock()
		stopped := len(failures) > 0
		mu.Unlock()
		if stopped {
			return
		}
		err := r.runStep(ctx, step)
		if err == nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for _, f := range finding.From(err) {
			if step.On != nil {
				f = survey.About(f, step.On)
			}
			failures = append(failures, f)
		}
	})
	return failures
}

func (r *Run) runStep(ctx context.Context, step Step) error {
	started := time.Now()
	r.Note(step, step.Summary)
	if step.drains {
		if err := r.drain(ctx, step); err != nil {
			return err
		}
	}
	for _, work := range step.Work {
		if err := r.do(ctx, step, work); err != nil {
			return err
		}
	}
	if err := r.returnToService(ctx, step); err != nil {
		return err
	}
	r.Report(ui.Event{Type: "step", Host: step.Host, Step: string(step.Action), Message: step.Summary, Seconds: time.Since(started).Seconds()})
	return nil
}
