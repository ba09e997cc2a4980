// Package recovery makes the survivor of a lost quorum the cluster, and joins the other control planes and etcd hosts to it again.
package recovery

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/apply"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/regroup"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/op/restore"
	"slipway/internal/remote"
)

// Result also names the control planes and etcd hosts that are not in the cluster.
type Result struct {
	engine.Result
	// Lost did not answer. Waiting are blank, and can join only once a rotation, an upgrade or a trial is over.
	Lost    []string `json:"lost,omitempty"`
	Waiting []string `json:"waiting,omitempty"`
	// KeepEtcd is a recovered etcd host's address, if no control plane of its cluster answers.
	KeepEtcd string `json:"keepEtcd,omitempty"`
}

type recovery struct {
	result Result
	apply  apply.Apply
	// begun is set once this run has had something to do.
	begun bool
}

// Run is for this machine when there is no file.
func Run(ctx context.Context, file *config.File, options engine.Options) (Result, error) {
	r := recovery{apply: apply.Apply{LeavesCharts: true}}
	verb := engine.Verb{Command: condition.Recover, SkipUnreachable: true, Plan: r.plan, Finish: finish}
	var err error
	r.result.Result, err = verb.Run(ctx, file, options)
	return r.result, err
}

func finish(ctx context.Context, r *engine.Run, result *engine.Result) error {
	if moved := r.Snapshot.All().Where(isAtOldAddress); len(moved) > 0 {
		r.Warn(finding.Warnf(string(condition.AddressChange), "etcd is recovered, and these hosts have yet to follow their new addresses: %s", moved.Labels()).
			Next("mark the lost hosts `state: absent`, and run `slipway apply`"))
	}
	if !r.Snapshot.Answers() { // etcd hosts have been recovered without a control plane
		return nil
	}
	return steps.RenewKubeconfig(ctx, r, result)
}

// plan gives the first of the recovery's parts that has work left.
func (r *recovery) plan(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	lost := s.Skipped.Except(s.Skipped.Workers().Has).Where((*survey.Host).Present)
	if err := refuseFailedLogins(lost); err != nil {
		return engine.Plan{}, err
	}
	r.result.Lost = labels(lost)

	plan, err := r.planRecovery(ctx, session, s)
	if err != nil {
		return plan, err
	}
	if !plan.Empty() {
		// A control plane that was down has missed the hosts that joined meanwhile.
		opening, err := apply.OpenFirewalls(ctx, session, s)
		r.begun = true
		plan.Stages, plan.Partial = append(opening.Stages, plan.Stages...), true
		return plan, err
	}
	blank := append(s.Newcomers().ControlPlanes(), awaitedEtcdHosts(s)...)
	switch {
	case len(blank) > 0 && s.Answers():
		return r.planJoins(ctx, session, s, blank)
	case !r.begun:
		return plan, etcd.ErrHasQuorum()
	}
	return plan, nil
}

func (r *recovery) planRecovery(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	if plan := planUnfinishedRestore(s); !plan.Empty() {
		return plan, nil
	}
	if plan, err := regroup.BeforeRecovery(ctx, session, s, append(etcdHostsOf(s), s.Serving().Where(hasMember)...)); err != nil || !plan.Empty() {
		return plan, err
	}
	switch {
	case s.All().Any((*survey.Host).RunsEtcdService):
		return engine.Plan{}, finding.Errorf(etcd.QuorumFinding, "this cluster's etcd is external as long as a member is a service").
			Next("recover it with its own tools")
	case usesEtcdHosts(s):
		return r.planWithEtcdHosts(ctx, session, s)
	case s.Hosts.Any(func(h *survey.Host) bool { return h.Facts.EtcdHost }):
		return engine.Plan{}, node.ErrEtcdHost().Next("run this with -f and the fleet's file, where it has `role: etcd`, since the API servers must follow")
	case s.Cluster == nil:
		return engine.Plan{}, survey.NoCluster(s.Fleet)
	case len(s.Serving()) > 0 && !s.Serving().Any(hasMember):
		return engine.Plan{}, finding.Errorf(etcd.QuorumFinding, "this cluster's etcd is external").
			Next("recover it with its own tools; if slipway runs it, pass -f with a file that lists its hosts with `role: etcd`")
	case s.Cluster.Lead == nil:
		return planSurvivor(ctx, session, s)
	}
	return planRejoining(session, s), nil
}

// refuseFailedLogins tells a host that refuses the login from one that is dead. It may have the most writes.
func refuseFailedLogins(lost survey.Hosts) error {
	var found finding.List
	for _, h := range lost {
		if cause := finding.From(h.Unreachable)[0]; cause.Name != remote.Unreachable {
			cause.Remedy += "; it is up, so to recover without it, switch it off first"
			found = append(found, cause.At(h.Place))
		}
	}
	return found.Err()
}

func planUnfinishedRestore(s *survey.Snapshot) engine.Plan {
	var plan engine.Plan
	plan.Add(s.All().Where(func(h *survey.Host) bool { return h.Facts.Recovering }), 1, func(*survey.Host) engine.Step {
		return engine.NewStep("recover", "finish making it etcd's only member").Doing(engine.Perform(agent.FinishRecovery{Path: survivorFile()}))
	})
	return plan
}

func survivorFile() string { return node.SafetyPath("survivor", time.Now()) + ".tar.gz" }

// planSurvivor is for an etcd that runs on the control planes alone.
func planSurvivor(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	members := s.Serving().Where(hasMember)
	candidates := members.Except(isWaiting)
	if len(candidates) == 0 && len(members) > 0 {
		return engine.Plan{}, errSurvivorLost(members)
	}
	states, err := engine.AskEach(ctx, session, candidates, agent.ReadMember{})
	if err != nil {
		return engine.Plan{}, err
	}
	expected := len(slices.Concat(s.Hosts, s.Skipped).ControlPlanes())
	return loss{members: members, candidates: candidates, states: states, expected: expected}.plan(session)
}

func hasMember(h *survey.Host) bool { return len(h.Facts.PeerURLs) > 0 }

func isAtOldAddress(h *survey.Host) bool { return h.Present() && h.Facts.AddressGone }

func isWaiting(h *survey.Host) bool { return h.Facts.Rejoining }

// loss is what is left of an etcd that has no quorum.
type loss struct {
	// members are the hosts that have one. candidates are those that have not left etcd, and states are theirs.
	members, candidates survey.Hosts
	states              map[*survey.Host]etcd.State
	// expected is the number of members to assume when none can list them.
	expected int
	// withEtcdHosts has only the member restored. servers are then the control planes that have none.
	withEtcdHosts bool
	servers       survey.Hosts
}

// plan checks everything, then copies, and only then changes a host.
func (l loss) plan(session *engine.Session) (engine.Plan, error) {
	var plan engine.Plan
	var survivors []etcd.Survivor
	for _, h := range l.candidates {
		survivors = append(survivors, etcd.Survivor{Host: h.Label(), State: l.states[h]})
	}
	chosen, found := etcd.ChooseSurvivor(survivors, l.expected, session.Ignored)
	if err := session.Judge(found); err != nil {
		return plan, err
	}

	best := l.candidates[chosen]
	// A host that has begun to leave does so again: if it was cut off, its old member may still run.
	others := l.members.Except(best.Is)
	prepare := agent.PrepareRecovery{Path: survivorFile(), DataOnly: l.withEtcdHosts}
	for _, h := range others {
		prepare.Leaving = slices.Concat(prepare.Leaving, h.Facts.PeerURLs, h.Facts.ClientURLs)
	}
	task := agent.Recover{Recovery: restore.Recovery{Path: prepare.Path, Log: l.states[best].Log}}
	plan.AddOn(best, engine.NewStep("backup", "back its data up to %s, and check that this can be restored", prepare.Path).Doing(engine.Perform(prepare)))
	plan.Add(others, 1, copying(l.withEtcdHosts))
	plan.Add(others, 1, leaveStep)
	plan.Add(l.servers, 1, leaveStep)
	plan.AddOn(best, engine.NewStep("recover", "make it etcd's only member").Doing(engine.Perform(task)))
	return plan, nil
}

// errSurvivorLost is for a recovery whose chosen survivor has gone, after the others left etcd.
func errSurvivorLost(waiting survey.Hosts) error {
	names := strings.Join(labels(waiting), ", ")
	return finding.Errorf(etcd.QuorumFinding, "the survivor that this recovery chose does not answer, and %s left etcd to join it", names).
		Quoting("each has a backup of the data that it had, unless that was damaged; `slipway restore --verify-only` shows its revision").
		Next("bring that survivor back, and run the same command again; if it is gone for good, "+
			"run `slipway restore %s/survivor-TIME.tar.gz` on the host whose backup has the highest revision, and then the same command again",
			node.SafetyFolder)
}

func copying(dataOnly bool) func(*survey.Host) engine.Step {
	return func(*survey.Host) engine.Step {
		task := agent.CopyMember{Path: node.SafetyPath("etcd", time.Now()), Backup: survivorFile(), DataOnly: dataOnly}
		return engine.NewStep("backup", "copy its etcd data to %s, and back that up to %s", task.Path, task.Backup).Doing(engine.Perform(task))
	}
}

func leaveStep(h *survey.Host) engine.Step {
	step := engine.NewStep("remove", "stop its control plane and delete its etcd data, so that it can join again")
	switch {
	case h.Facts.EtcdHost:
		step.Summary = "stop its member and delete its etcd data, so that it can join again"
	case !hasMember(h):
		step = engine.NewStep("stop", "stop its control plane, so that it serves nothing from before the recovery")
	}
	return step.Doing(engine.Perform(agent.LeaveEtcd{}))
}

// planJoins does what apply would, for hosts that are blank. Under some conditions they have to wait.
func (r *recovery) planJoins(ctx context.Context, session *engine.Session, s *survey.Snapshot, blank survey.Hosts) (engine.Plan, error) {
	obstacles := condition.Check(condition.Join, s.Conditions()...)
	if s.Trial() != "" && blank.Any(func(h *survey.Host) bool { return h.Bundle != "" }) {
		obstacles = append(obstacles, s.Cluster.Spec.TrialNotice()...)
	}
	obstacles = append(obstacles, obstaclesToMove(s)...)
	if len(obstacles) == 0 {
		if err := r.apply.Prepare(session); err != nil {
			return engine.Plan{}, err
		}
		r.begun = true
		return r.apply.Plan(ctx, session, s)
	}
	if !r.begun {
		return engine.Plan{}, etcd.ErrHasQuorum()
	}
	r.result.Waiting = labels(blank)
	return engine.Plan{}, session.Judge(obstacles.Ignoring([]string{"all"}))
}

func labels(hosts survey.Hosts) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Label())
	}
	return names
}
