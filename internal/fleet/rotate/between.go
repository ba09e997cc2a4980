package rotate

import (
	"context"

	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/rotate/rekey"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/rotation"
)

// revokeUpload keeps a control plane from joining with the keys that are about to be replaced.
func revokeUpload() engine.Step {
	return engine.NewStep("revoke", "delete any keys that were uploaded for a control plane's join").Doing(
		engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
			return steps.DeleteUploadedCerts(ctx, r.API())
		}))
}

// revokeJoins comes once the old keys are refused. Until then, whoever had them could read a bootstrap token or make one.
func revokeJoins() engine.Step {
	return engine.NewStep("revoke", "delete every bootstrap token, and any keys that were uploaded").Doing(
		engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
			return steps.DeleteAllTokens(ctx, r.API())
		}))
}

// throughAPI is a step of the cluster's own, at the end of a stage.
func (p planner) throughAPI(after rotation.Stage, action engine.Action, summary string, do func(rekey.Cluster, context.Context) error) engine.Step {
	return engine.NewStep(action, "%s", summary).Doing(engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) error {
		note := func(text string) { r.Note(step, text) }
		return do(rekey.Cluster{API: r.API(), Keys: p.keys, Stage: after, Ignored: r.Ignored, Note: note}, ctx)
	}))
}

// planAfter adds what the cluster as a whole does once every node is through a stage.
func (p planner) planAfter(plan *engine.Plan, stage rotation.Stage) {
	var (
		publishes = p.keys.Has(rotation.CA, rotation.FrontProxyCA)
		ca        = p.keys.Has(rotation.CA)
		tokens    = p.keys.Has(rotation.ServiceAccount)
		secrets   = p.keys.Has(rotation.Encryption)

		publish = p.throughAPI(stage, "publish", "bring the CAs that the cluster publishes up to date", rekey.Cluster.Publish)
		restart = p.throughAPI(stage, "restart", "restart the system's pods", rekey.Cluster.RestartSystem)
	)
	add := func(needed bool, step engine.Step) {
		if needed {
			plan.AddForCluster(step)
		}
	}
	switch stage {
	case rotation.Trust:
		add(p.keys.ConcernsWorkers(), p.throughAPI(stage, "announce", "keep new nodes from joining meanwhile", rekey.Cluster.Announce))
		add(publishes, publish)
	case rotation.KubeletsTrust:
		add(ca, restart)
		add(p.verified, p.throughAPI(stage, "wait", "stop, unless the new key has been published for an hour", rekey.Cluster.CheckVerifiers))
	case rotation.KubeletsSwitch:
		add(tokens, p.throughAPI(stage, "tokens", "have the tokens in Secrets made anew", rekey.Cluster.RenewTokens))
		add(tokens, restart)
		add(secrets, rewriteStep())
		add(tokens && !p.keepOld, p.throughAPI(stage, "wait", "let the other pods read their new tokens", rekey.Cluster.AwaitTokenReaders))
	case rotation.Drop:
		add(publishes, publish)
	case rotation.KubeletsDrop:
		add(p.keys.ConcernsWorkers() && !p.keys.Undoing, revokeJoins())
		add(ca, restart)
		add(secrets && runsEtcd(p.Snapshot), defragmentStep())
		add(p.keys.ConcernsWorkers(), p.throughAPI(stage, "announce", "let new nodes join again", rekey.Cluster.EndAnnouncement))
	}
}

// planCatchUp restarts the system's pods once more for a worker that joined late, and whose pods know only the old CA.
func (p planner) planCatchUp(plan *engine.Plan, furthest rotation.Stage) {
	late := p.Members().Workers().Where(func(h *survey.Host) bool { return p.stageOf(h) < rotation.KubeletsTrust })
	restartFollows := !p.keepOld && furthest <= rotation.KubeletsDrop
	if len(late) == 0 || !p.keys.Has(rotation.CA) || furthest <= rotation.KubeletsTrust || restartFollows {
		return
	}
	plan.AddForCluster(p.throughAPI(furthest, "restart", "restart the system's pods, for "+late.Labels(), func(c rekey.Cluster, ctx context.Context) error {
		return c.RestartSystemFor(ctx, late[0].Facts.Name)
	}))
}

func rewriteStep() engine.Step {
	return engine.NewStep("rewrite", "store every Secret again, and check that in etcd").Doing(engine.Perform(agent.RewriteSecrets{}).OnLead())
}

// runsEtcd is false for someone else's.
func runsEtcd(s *survey.Snapshot) bool { return s.Cluster.Etcd != nil && !s.Cluster.Spec.ForeignEtcd() }

func defragmentStep() engine.Step {
	return engine.NewStep("defragment", "clear the old values out of etcd's history").Doing(engine.Call(checkRoom), engine.Perform(agent.Defragment{}).OnLead())
}

// PlanRewrite encrypts the Secrets that etcd still holds in the clear, with the key that is there.
func PlanRewrite(s *survey.Snapshot) engine.Plan {
	var plan engine.Plan
	plan.AddForCluster(rewriteStep())
	if runsEtcd(s) {
		plan.AddForCluster(defragmentStep())
	}
	return plan
}
