package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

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
	done   soFar

	stepCount int
	stepsDone atomic.Int32

	dnsTurn sync.Mutex
	// gateTurn guards gatesOwed, for workers that take their turns side by side.
	gateTurn  *semaphore.Weighted
	gatesOwed []string
}

// soFar is what the run has done so far, for its guards.
type soFar struct {
	mu sync.Mutex
	// copied are the hosts whose data has a copy, joined those that have become control planes, and left those that were reset.
	copied, joined, left survey.Hosts
	// cordoned names the Nodes that this run has cordoned, or found so, and not put back.
	cordoned []string
}

func (h *soFar) edit(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *soFar) note(host *survey.Host, effects agent.Effects) {
	h.edit(func() {
		if effects.CopiesData {
			h.copied = append(h.copied, host)
		}
		if effects.AddsMember && host.ControlPlane() {
			h.joined = append(h.joined, host)
		}
		if effects.EndsNode {
			h.left = append(h.left, host)
		}
	})
}

func newRun(s *Session, snapshot *survey.Snapshot) *Run {
	r := &Run{Session: s, Snapshot: snapshot, gateTurn: semaphore.NewWeighted(1)}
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
	r.stepCount = len(plan.Steps())
	if plan.CleanUp != nil {
		defer plan.CleanUp(ctx, r)
	}
	for _, stage := range plan.Stages {
		failures := r.runStage(ctx, stage)
		if len(failures) == 0 {
			r.logbook.catchUp(ctx)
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
	event := ui.Event{Type: "progress", Host: step.Host, Step: string(step.Action), Message: step.Summary, Total: r.stepCount}
	event.Done = int(r.stepsDone.Load())
	r.Report(event)
	if err := r.passGatesBefore(ctx, step); err != nil {
		return err
	}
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
	if step.gatesAfter {
		if err := r.passGatesAfter(ctx, step, r.Node(step).Name); err != nil {
			return err
		}
	}
	event.Type, event.Seconds, event.Done = "step", time.Since(started).Seconds(), int(r.stepsDone.Add(1))
	r.Report(event)
	return nil
}
