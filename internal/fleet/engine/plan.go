package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
)

// Plan is stages, one after another.
type Plan struct {
	Stages []Stage
	// Partial says that another plan follows this one.
	Partial bool
	// Commands are rows of the table of conditions that the plan falls under, besides those of its tasks.
	Commands []condition.Command
	// CleanUp, if set, runs at the end, after a failure too.
	CleanUp func(context.Context, *Run)

	// Version and Trial are what the cluster runs afterwards. Version is empty if they stay.
	Version, Trial string
	// Versions lists those of an upgrade across several minors, and Path describes each.
	Versions, Path []string
	// Agreed is set on the plans that follow the one that showed the path.
	Agreed bool
	// Left counts the steps that were dropped, as not for the chosen hosts.
	Left int
	// Summary is filled in by the engine.
	Summary Summary
}

// Stage is steps of which so many run at once.
type Stage struct {
	Steps  []Step
	AtOnce int
}

// Action names a kind of step in a plan's output.
type Action string

// Step is one piece of work. The engine derives from its tasks what must be done around it.
type Step struct {
	// Host is empty for work on the cluster as a whole.
	Host    string   `json:"host,omitempty"`
	Action  Action   `json:"action"`
	Summary string   `json:"summary"`
	Changes []Change `json:"changes,omitempty"`

	On   *survey.Host `json:"-"`
	Work []Work       `json:"-"`
	// Expects is what the Node must report, besides Ready, before it goes back in service.
	Expects []func(*corev1.Node) error `json:"-"`
	// Returns proves a node that an earlier run disturbed, and puts it back in service.
	Returns bool `json:"-"`
	// Stores marks a step that also changes what the cluster stores, which the other nodes follow.
	Stores bool `json:"-"`
	// Irreversible names what the step does for good, where its effects do not tell.
	Irreversible string `json:"-"`
	// LosesEdits marks a step that would overwrite hand edits.
	LosesEdits bool `json:"-"`
	// Restarts and Deletes are for the plan's summary, where the step knows more than its effects tell.
	Restarts []string `json:"-"`
	Deletes  []string `json:"-"`

	// These are for a saved plan. Overrules marks a step that may undo what somebody has done in the cluster.
	Overrules bool `json:"-"`
	// Subject names what a step with a Basis works on. Basis is the state from which the file's inputs decide all its changes.
	Subject string `json:"-"`
	Basis   string `json:"-"`

	drains                  bool
	gatesBefore, gatesAfter bool
}

// Change is a detail of a step.
type Change struct {
	Text string `json:"text"`
	Diff string `json:"diff,omitempty"`
	// Deletes names what it deletes, for the plan's summary.
	Deletes string `json:"-"`
	// These are for a saved plan. Subject names its object, and Basis is what it overwrites, if the diff hides that.
	Subject string `json:"-"`
	Basis   string `json:"-"`
}

// NewStep starts a step.
func NewStep(action Action, format string, args ...any) Step {
	return Step{Action: action, Summary: fmt.Sprintf(format, args...)}
}

// Doing adds work.
func (step Step) Doing(work ...Work) Step {
	step.Work = slices.Concat(step.Work, work)
	return step
}

// Empty reports the step of a host that needs none.
func (step Step) Empty() bool { return step.Action == "" }

// General is the summary without the name of the step's own node.
func (step Step) General() string {
	if step.On == nil || step.On.Facts.Name == "" {
		return step.Summary
	}
	return strings.TrimSuffix(step.Summary, " "+step.On.Facts.Name)
}

// Empty reports a plan with nothing to do.
func (p Plan) Empty() bool { return len(p.Stages) == 0 }

// Steps lists the steps in the order in which they start.
func (p Plan) Steps() []Step {
	var steps []Step
	for _, stage := range p.Stages {
		steps = append(steps, stage.Steps...)
	}
	return steps
}

// Has reports whether any of the plan's tasks has an effect.
func (p Plan) Has(effect func(agent.Effects) bool) bool {
	return slices.ContainsFunc(p.Steps(), func(step Step) bool { return step.Has(effect) })
}

// Add makes a stage of the steps that hosts need. stepOf gives an empty step for a host that needs none.
func (p *Plan) Add(hosts survey.Hosts, atOnce int, stepOf func(*survey.Host) Step) {
	var steps []Step
	for _, h := range hosts {
		if step := stepOf(h); !step.Empty() {
			step.On, step.Host = h, h.Label()
			steps = append(steps, step)
		}
	}
	if len(steps) > 0 {
		p.Stages = append(p.Stages, Stage{steps, atOnce})
	}
}

// AddOn makes a stage of one step on one host.
func (p *Plan) AddOn(h *survey.Host, step Step) {
	p.Add(survey.Hosts{h}, 1, func(*survey.Host) Step { return step })
}

// AddForCluster makes a stage of one step that belongs to no host.
func (p *Plan) AddForCluster(step Step) { p.Stages = append(p.Stages, Stage{[]Step{step}, 1}) }
