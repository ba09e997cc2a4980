package fleet

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/fleet/task"
	"slipway/internal/provision"
)

// Action names a kind of step in a plan's output.
type Action string

// work is a part of a step, on the step's host if it has one.
type work func(context.Context, *execution, Step) error

// Step is one piece of work, and what the engine must do around it.
type Step struct {
	// Host is empty for work on the cluster as a whole.
	Host    string   `json:"host,omitempty"`
	Action  Action   `json:"action"`
	Summary string   `json:"summary"`
	Changes []Change `json:"changes,omitempty"`

	host *host
	work []work
	// drains takes the node out of service first.
	drains bool
	// proof must pass before the step is done and its node goes back in service. expects is what it asks of the Node, besides Ready.
	proof   work
	expects []func(*corev1.Node) error
	// etcd is what the step does to the host's member, for the quorum's guard.
	etcd etcdEffect
	// first marks the step that also changes what the cluster stores.
	first bool
}

// General is the summary without the name of the step's own node.
func (step Step) General() string {
	if step.host == nil || step.host.facts.Name == "" {
		return step.Summary
	}
	return strings.TrimSuffix(step.Summary, " "+step.host.facts.Name)
}

// Change is a detail of a step.
type Change struct {
	Text string `json:"text"`
	Diff string `json:"diff,omitempty"`
}

// Plan is stages, one after another.
type Plan struct {
	// Partial says that the plan only finishes what an earlier run began, and that another follows it.
	Partial bool
	// Path describes each version of an upgrade across several minors. Agreed is set on the plans that follow the one that showed it.
	Path   []string
	Agreed bool
	stages []stage
	// left counts the steps that were dropped, as not for the chosen hosts.
	left int
	// cleanUp, if set, runs at the end, after a failure too.
	cleanUp func(*execution, context.Context)
}

// stage is steps of which so many run at once.
type stage struct {
	steps  []Step
	atOnce int
}

// Steps lists the steps in the order in which they start.
func (p Plan) Steps() []Step {
	var steps []Step
	for _, stage := range p.stages {
		steps = append(steps, stage.steps...)
	}
	return steps
}

// add makes a stage of the steps that hosts need. step returns no action for a host that needs none.
func (p *Plan) add(hosts []*host, atOnce int, step func(*host) Step) {
	var steps []Step
	for _, h := range hosts {
		if next := step(h); next.Action != "" {
			next.host, next.Host = h, h.label()
			steps = append(steps, next)
		}
	}
	if len(steps) > 0 {
		p.stages = append(p.stages, stage{steps, atOnce})
	}
}

func (p *Plan) addForCluster(step Step) { p.stages = append(p.stages, stage{[]Step{step}, 1}) }

func stepf(action Action, format string, args ...any) Step {
	return Step{Action: action, Summary: fmt.Sprintf(format, args...)}
}

func (step Step) doing(parts ...work) Step {
	step.work = append(step.work, parts...)
	return step
}

func (step Step) draining(drains bool) Step {
	if step.drains = drains; drains {
		step.Summary = "drain, then " + step.Summary
	}
	return step
}

func (step Step) losesEdits() bool {
	return step.Action == "configure" && step.host.preview != nil && step.host.preview.HandEdits
}

// performs has the step's host carry out a task.
func performs(kind task.Kind) work {
	return func(ctx context.Context, e *execution, step Step) error {
		request := e.request(step.host, kind)
		request.First, request.Approved = step.first, step.host.preview
		if !step.first { // the others follow what the first has stored
			request.Trial = e.goal.moveOfFollowers()
			request.Kubernetes = e.goal.version
		}
		return step.host.perform(ctx, request, e.progress(step.host), nil)
	}
}

// installs puts parts of the host's bundle there, or with none all of it.
func installs(parts ...string) work {
	return func(ctx context.Context, e *execution, step Step) error {
		return step.host.provisioner.Install(ctx, step.host.conn, e.want(step.host, parts...), e.progress(step.host))
	}
}

func (s *state) want(h *host, parts ...string) provision.Want {
	ranges := s.goal.wholeCluster.Networking
	return provision.Want{ControlPlane: h.ControlPlane(), Parts: parts, IPv6: strings.Contains(ranges.PodSubnet+ranges.ServiceSubnet+h.facts.Address, ":")}
}
