// Package agent is a fleet's half on the host. Each thing that a host can be asked is a type of its own: a Query or a Change.
// The operator's slipway starts the host's and sends it one task on standard input, which keeps secrets out of command lines and off the disk.
package agent

import (
	"context"
	"encoding/json"
	"io"

	"slipway/internal/condition"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/op/power"
	"slipway/internal/plan"
)

// Command is the hidden command that serves a task.
const Command = "fleet-task"

// Task is a Query or a Change. A query's answers have many types, so the two share no method.
type Task any

// Query reads a host, and answers with an Out.
type Query[Out any] interface {
	answer(context.Context, env) (Out, error)
}

// Change alters a host. Only the fleet's engine sends one, behind the guards that its effects call for.
type Change interface {
	Effects() Effects
	carryOut(context.Context, env) error
}

// Chore is a Change that only keeps books, or clears up after slipway. No guard applies to one, so it needs no step.
type Chore interface {
	Change
	chore()
}

// None is the answer of a query that only passes or fails.
type None struct{}

// Effects is what a task may do to its host. The engine reads it, and a verb cannot override it.
// An effect on a part that the host lacks, such as a worker's etcd member, means nothing.
type Effects struct {
	// Command is the task's row in the table of conditions.
	Command condition.Command

	// StopsMember and RemovesMember need a quorum that can spare the member.
	StopsMember, AddsMember, RemovesMember bool
	// Member is the one to remove, if it is not the host's own.
	Member etcd.ID
	// StopsAPIServer needs another API server that answers.
	StopsAPIServer bool
	// Rescues marks work that may be what brings a cluster back. It accepts a pause, and goes on where the cluster cannot be seen.
	Rescues bool

	// Checks marks a task that is there to refuse. None may follow a deletion.
	Checks bool
	// DeletesData needs an earlier task that CopiesData on the same host, or a quorum elsewhere that holds the data.
	CopiesData, DeletesData bool

	// RestartsKubelet needs the proof that the node is Ready afterwards.
	RestartsKubelet bool
	// DisturbsPods needs a drain first, and proofs afterwards.
	DisturbsPods bool
	// EndsPods means that no pod outlives it, so that even a rollout that skips drains has one.
	EndsPods bool
	// ReplacesPods adds the proof that the node's static pods have settled.
	ReplacesPods bool
	// EndsNode means that the node does not come back.
	EndsNode bool
	// Reboots cuts the connection off. BootID is the boot that ends.
	Reboots bool
	BootID  string

	// ChangesTraffic needs the proof that this node's pods reach those of others. ChangesPodNetwork needs it of every node.
	ChangesTraffic, ChangesPodNetwork bool

	// ReplacesCA needs a cluster in which nothing else renews certificates.
	ReplacesCA bool
	// LocksOutControlPlanes and LocksOutNodes need a second look for any that have joined since the plan was made.
	LocksOutControlPlanes, LocksOutNodes bool

	// StopsPart needs a plan that stops the whole cluster, part by part, after a backup. StartsHost undoes that.
	StopsPart  power.Part
	StartsHost bool
	// EndsCluster needs a plan that stops and destroys the whole cluster, and a last backup that is settled: verified, or waived.
	EndsCluster, BackupSettled bool
}

// env is what a task gets besides its own fields.
type env struct {
	node.Options
	// ignored names the checks whose errors count as warnings.
	ignored []string
	// input is what follows the task on standard input, and data takes a file for the operator.
	input io.Reader
	data  io.Writer
}

func (e env) view(step string) plan.View { return (&plan.Runner{Report: e.Report}).View(step) }

// judge reports the warnings among findings, and returns the errors.
func (e env) judge(findings finding.List) error { return e.view(node.Preflight).Judge(findings) }

func (e env) dryRun() env {
	e.DryRun = true
	return e
}

// Request is a task as it travels.
type Request struct {
	// Build is the version of the operator's slipway.
	Build    string          `json:"build"`
	Kind     string          `json:"kind"`
	Ignored  []string        `json:"ignored,omitempty"`
	Operator string          `json:"operator,omitempty"`
	Task     json.RawMessage `json:"task"`
}

// Serve reads a task and carries it out. build is this slipway's version. The result is a query's answer, or None.
func Serve(ctx context.Context, build string, input io.Reader, data io.Writer, options node.Options) (result any, err error) {
	decoder := json.NewDecoder(input)
	var request Request
	if err := decoder.Decode(&request); err != nil || request.Build != build {
		return nil, finding.Errorf("HostPlatform", "this host was given slipway %s, which is not the operator's build", build).
			Next("unpack the archive of the slipway that you run again, whole; " +
				"or, if the host's came from its bundle, create that again with --slipway naming the same version")
	}
	task, err := request.decode()
	if err != nil {
		return nil, err
	}
	if err := host.Privileged().Err(); err != nil {
		return nil, err
	}
	kube.SetOperator(request.Operator)
	e := env{Options: options, ignored: request.Ignored, input: io.MultiReader(decoder.Buffered(), input), data: data}
	return kinds()[request.Kind].serve(ctx, task, e)
}

// Decode reads a task without carrying it out, for a host that is only modelled. It also gives the checks that are ignored.
func Decode(input io.Reader) (task Task, ignored []string, err error) {
	var request Request
	if err := json.NewDecoder(input).Decode(&request); err != nil {
		return nil, nil, err
	}
	task, err = request.decode()
	return task, request.Ignored, err
}

func (r Request) decode() (Task, error) {
	kind, known := kinds()[r.Kind]
	if !known {
		return nil, finding.Errorf("", "there is no task %q", r.Kind)
	}
	return kind.decode(r.Task)
}
