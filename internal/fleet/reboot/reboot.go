// Package reboot takes a fleet's hosts out of service in turns, runs a command on each, and reboots it.
package reboot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/render"
)

const action engine.Action = "reboot"

// Goal is what the operator asks for.
type Goal struct {
	// Command is for the host's shell, and may be empty.
	Command string
	// IfRequired reboots only a host whose packages ask for it, once Command has run.
	IfRequired bool
}

// round is one run's way through the hosts.
type round struct {
	Goal
	fleet    *survey.Snapshot
	machines map[*survey.Host]agent.Machine
	// turn guards record, which workers that reboot side by side write.
	turn   *semaphore.Weighted
	record survey.RebootRound
}

// Run carries on a round that was interrupted.
func (g Goal) Run(ctx context.Context, file *config.File, options engine.Options) (engine.Result, error) {
	r := &round{Goal: g, turn: semaphore.NewWeighted(1)}
	return engine.Verb{Command: condition.RebootFleet, RollsOut: true, Plan: r.plan, Finish: r.finish}.Run(ctx, file, options)
}

func (r *round) plan(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	var plan engine.Plan
	if err := s.NeedCluster(); err != nil {
		return plan, err
	}
	hosts := s.Present().Where((*survey.Host).Chosen)
	etcdHosts := s.EtcdHosts.Where((*survey.Host).Present).Where((*survey.Host).Chosen)
	all := slices.Concat(hosts, etcdHosts)
	if err := session.Judge(slices.Concat(s.CheckHosts(), check(s, hosts), checkEtcdHosts(s, etcdHosts), steps.CheckZones(s))); err != nil {
		return plan, err
	}
	var err error
	if r.machines, err = engine.AskEach(ctx, session, all, agent.Inspect{}); err != nil {
		return plan, err
	}
	r.fleet = s
	r.findRecord(session)
	if err := session.Judge(r.checkAnswers(all)); err != nil {
		return plan, err
	}

	// Every node that is out of service comes back before another goes.
	due := hosts.Except(func(h *survey.Host) bool { return r.step(h).Empty() })
	isOut := func(h *survey.Host) bool { return steps.OutOfService(s, h) }
	plan.Add(hosts, engine.AtOnce, func(h *survey.Host) engine.Step {
		if !r.step(h).Empty() {
			return engine.Step{}
		}
		return steps.LeftOver(s, h)
	})
	steps.InTurns(&plan, s, due.Where(isOut), r.step)
	plan.Add(etcdHosts.MoveToFront(r.memberIsDown), 1, r.step) // a member that is down costs the quorum nothing
	steps.InTurns(&plan, s, due.Except(isOut), r.step)
	if len(s.Serving()) == 1 && due.ControlPlanes().Any(func(h *survey.Host) bool { return r.step(h).Action == action }) {
		session.Warn(finding.Warnf("", "the cluster has one control plane, so its API is away while that reboots"))
	}
	return plan, nil
}

func check(s *survey.Snapshot, hosts survey.Hosts) (found finding.List) {
	stranded := s.Stranded()
	for _, h := range hosts {
		var refusal finding.Finding
		switch unfinished := h.Facts.Unfinished; {
		case len(unfinished) > 0:
			refusal = finding.Errorf(survey.HostFinding, "it has an unfinished %s", unfinished[0]).Next("%s", steps.HowToFinish(s, unfinished[0]))
		case !h.Facts.Joined || s.Node(h.Facts.Name) == nil:
			refusal = finding.Errorf(survey.HostFinding, "it is not a node of the cluster").
				Next("run `slipway apply -f %s` first, or leave it out with --hosts or --pool", s.Fleet.File.Name)
		case stranded.Has(h): // its pods still run, and its kubelet could not start them again
			refusal = finding.Errorf(survey.HostFinding, "its balancer lists no control plane that runs").Next("run `slipway apply` first")
		default:
			continue
		}
		found = append(found, survey.About(refusal.At(h.Place), h))
	}
	return found
}

// checkAnswers refuses --if-required for a host that cannot tell. One that loses the ability during the round is rebooted.
func (r *round) checkAnswers(hosts survey.Hosts) (found finding.List) {
	for _, h := range hosts {
		if _, decided := r.record.Boots[recordKey(h)]; decided || !r.IfRequired {
			continue
		}
		for _, doubt := range r.machines[h].RebootUnknown {
			found = append(found, survey.About(doubt.At(h.Place), h))
		}
	}
	return found
}

// findRecord takes up the cluster's record, if that is of the same command.
func (r *round) findRecord(session *engine.Session) {
	hosts, pools := slices.Sorted(slices.Values(session.Hosts)), slices.Sorted(slices.Values(session.Pools))
	asked := node.Hash(fmt.Sprintf("%q %t %q %q", r.Command, r.IfRequired, hosts, pools))
	r.record = survey.RebootRound{Asked: asked, Boots: map[string]string{}}
	switch earlier := r.fleet.Cluster.Reboots; {
	case earlier.Current() && earlier.Asked == asked:
		r.record.Touched = earlier.Touched
		r.record.Boots = maps.Clone(earlier.Boots)
	case len(earlier.Boots) > 0:
		session.Warn(finding.Warnf(string(condition.RebootRound),
			"a round of reboots with other flags, or over a day old, did not finish; this is a new one, so its hosts take their turn again").
			Quoting(strings.Join(slices.Sorted(maps.Keys(earlier.Boots)), ", ")))
	}
}

func (r *round) step(h *survey.Host) engine.Step {
	machine := r.machines[h]
	boot, prepared := r.record.Boots[recordKey(h)]
	t := &turn{round: r, host: h, ends: boot}
	switch {
	case prepared && boot != machine.BootID:
		if boot != "" && r.isAway(h) {
			return engine.Step{Action: "wait", Summary: "wait until it is back from its reboot", Returns: true}
		}
		return engine.Step{}
	case prepared:
		return t.step("reboot, as an earlier run meant to")
	case r.Command == "" && r.IfRequired && machine.NeedsNoReboot():
		return engine.Step{}
	case r.Command == "":
		return t.step("reboot", engine.Call(t.noteBoot))
	}
	summary := "run the command, and reboot"
	if r.IfRequired {
		summary += " if that is required"
	}
	return t.step(summary, engine.Perform(agent.RunCommand{Command: r.Command}), engine.Call(t.noteBoot))
}

// isAway reports a host that is not back from its reboot. Without a drain there is no cordon to tell whether it was seen to be.
func (r *round) isAway(h *survey.Host) bool {
	if h.Etcd() {
		return r.memberIsDown(h)
	}
	return !steps.OutOfService(r.fleet, h) && !render.IsReady(r.fleet.Node(h.Facts.Name))
}

func (r *round) finish(ctx context.Context, run *engine.Run, _ *engine.Result) error {
	if r.record.Touched.IsZero() { // this run wrote no record, so any that is there belongs to another round
		return nil
	}
	return run.API().Discard(ctx, survey.RebootRecord.Path())
}

// turn is one host's.
type turn struct {
	round *round
	host  *survey.Host
	// ends is the boot that is to end, or "" for a host that needs no reboot.
	ends string
}

func (t *turn) step(summary string, first ...engine.Work) engine.Step {
	step := engine.NewStep(action, "%s", summary).Doing(first...).Doing(engine.PerformWith(agent.Reboot{}, t.completeReboot))
	step.Expects = append(step.Expects, func(own *corev1.Node) error {
		if t.ends != "" && own.Status.NodeInfo.BootID == t.ends {
			return errors.New("its kubelet has not reported since the reboot")
		}
		return nil
	})
	return step
}

// noteBoot records which boot is to end, so that no later run repeats the command or the reboot.
func (t *turn) noteBoot(ctx context.Context, run *engine.Run, step engine.Step) error {
	machine, err := engine.Ask(ctx, run.Session, t.host, agent.Inspect{}, run.Progress(t.host))
	if err != nil {
		return err
	}
	r := t.round
	t.ends = machine.BootID
	if r.IfRequired && machine.NeedsNoReboot() {
		t.ends = ""
		run.Note(step, "no reboot is required")
	}
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.turn.Release(1)
	r.record.Touched = time.Now()
	r.record.Boots[recordKey(t.host)] = t.ends
	return survey.RebootRecord.Write(ctx, run.API(), r.record)
}

func (t *turn) completeReboot(_ context.Context, _ *engine.Run, task *agent.Reboot) (needed bool, err error) {
	task.BootID = t.ends
	return t.ends != "", nil
}
