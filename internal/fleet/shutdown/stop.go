// Package shutdown has the verbs that work on a whole cluster at once: stop, start and destroy.
package shutdown

import (
	"context"
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/op/power"
)

// Stop backs the cluster up and stops all of it, so that its hosts can be switched off. They stay stopped when they boot.
func Stop(ctx context.Context, file *config.File, options engine.Options) (engine.Result, error) {
	return engine.Verb{Command: condition.Stop, LeavesNoTrace: true, Rescues: true, Plan: planStop}.Run(ctx, file, options)
}

func planStop(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	var plan engine.Plan
	if s.Cluster == nil {
		return plan, survey.NoCluster(s.Fleet)
	}
	if err := session.Judge(slices.Concat(refuseStrangers(s, s.Cluster.Identity), refuseUnfinished(s), warnOfUnreached(s, "stopped"))); err != nil {
		return plan, err
	}
	// After a run that was cut off there may be no API. That run has taken the backup.
	if !s.IsDown() || hasWorkingAPI(s) {
		if !s.Answers() {
			return plan, finding.Errorf(string(condition.NoAPI), "the cluster cannot be read, so it cannot be backed up").Next("see `slipway doctor`")
		}
		backup := agent.SaveAside{Path: node.SafetyPath("before-stop", time.Now()) + ".tar.gz", ForStop: true}
		plan.AddOn(s.Cluster.Lead, engine.NewStep("backup", "back the cluster up to %s", node.SafetyFolder).Doing(engine.Perform(backup)))
		plan.AddForCluster(engine.NewStep("note", "note what works now, for the start to prove").Doing(engine.Call(noteWhatWorks)))
	}
	return plan, addStops(ctx, session, s, &plan, agent.Stop{UID: s.Cluster.Identity.UID})
}

// hasWorkingAPI is false for an API server that answers from its cache, after its etcd has lost the quorum.
func hasWorkingAPI(s *survey.Snapshot) bool {
	return s.Answers() && (s.Cluster.Etcd == nil || s.Cluster.Etcd.HasQuorum())
}

// kubeletsOf are the cluster's nodes and etcd hosts. One that is marked absent runs until it is removed, so it counts.
func kubeletsOf(s *survey.Snapshot) survey.Hosts {
	return s.Own().Where(func(h *survey.Host) bool { return isNode(h) || h.Facts.EtcdHost })
}

// stages say what each part is, and which hosts have it.
var stages = []struct {
	part    power.Part
	summary string
	has     func(*survey.Host) bool
}{
	{power.Controllers, "stop its kubelet, controller manager and scheduler, so that no pod is moved", func(h *survey.Host) bool { return h.Facts.Endpoint != nil }},
	{power.Workloads, "stop its kubelet and its workloads, each within its grace period", isNode},
	{power.AddOns, "stop its pods of kube-system", isNode},
	{power.API, "stop any API server and balancer", isNode},
	{power.Etcd, "stop its member of etcd", func(h *survey.Host) bool { return engine.LastPart(h) == power.Etcd }},
}

func isNode(h *survey.Host) bool { return h.Facts.Joined }

// addStops adds a stage for each part. A host that is not down yet goes through all of them again.
func addStops(ctx context.Context, session *engine.Session, s *survey.Snapshot, plan *engine.Plan, task agent.Stop) error {
	hosts := kubeletsOf(s).Except(func(h *survey.Host) bool { return h.Stopped() && h.Facts.Stopped.Down })
	if _, err := engine.AskEach(ctx, session, hosts, agent.CheckStop{}); err != nil {
		return err
	}
	for _, stage := range stages {
		task.Through = stage.part
		step := engine.NewStep("stop", "%s", stage.summary).Doing(engine.Perform(task))
		plan.Add(hosts.Where(stage.has), engine.AtOnce, func(*survey.Host) engine.Step { return step })
	}
	return nil
}

func refuseUnfinished(s *survey.Snapshot) (found finding.List) {
	for _, h := range kubeletsOf(s).Except((*survey.Host).Stopped) {
		// A start may have to write the files that an unfinished operation would roll back.
		if unfinished := h.Facts.Unfinished; len(unfinished) > 0 && !s.IsDown() {
			refusal := finding.Errorf(survey.HostFinding, "it has an unfinished %s", unfinished[0]).Next("%s", steps.HowToFinish(s, unfinished[0]))
			found = append(found, survey.About(refusal.At(h.Place), h))
		}
	}
	return found
}
