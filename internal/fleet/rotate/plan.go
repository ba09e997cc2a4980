package rotate

import (
	"context"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/rotate/rekey"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	noderotate "slipway/internal/op/rotate"
	"slipway/internal/pki"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// planner plans what is left of one rotation.
type planner struct {
	*survey.Snapshot
	keys                    rotation.Rotation
	keepOld, isNew, backsUp bool
	// verified is set while services outside the cluster must be given time to learn the new signing key.
	verified bool
}

func (p planner) stageOf(h *survey.Host) rotation.Stage {
	if h.Facts.Rotation.ID != p.keys.ID {
		return 0
	}
	return h.Facts.Rotation.Done
}

func (p planner) furthest() (furthest rotation.Stage) {
	for _, h := range p.Working() {
		furthest = max(furthest, p.stageOf(h))
	}
	return furthest
}

func (p planner) dropHasBegun() bool {
	return p.furthest() >= rotation.Drop || p.Working().ControlPlanes().Any(func(h *survey.Host) bool {
		return p.stageOf(h) == rotation.Drop-1 && h.Facts.Began(node.Rotate)
	})
}

func (p planner) planChecked(ctx context.Context, session *engine.Session) (engine.Plan, error) {
	if err := session.Judge(p.check()); err != nil {
		return engine.Plan{}, err
	}
	if signing, rotates := p.keys.Pairs[rotation.ServiceAccount]; rotates && p.furthest() < rotation.Drop {
		holders, err := rekey.TokenHolders(ctx, p.Cluster.API, signing.Old)
		if err != nil {
			return engine.Plan{}, err
		}
		if err := session.Judge(holders); err != nil {
			return engine.Plan{}, err
		}
	}
	// On the way back, the key that will sign has been published all along.
	signsSoon := p.keys.Has(rotation.ServiceAccount) && !p.keys.Undoing && p.furthest() < rotation.Switch
	if signsSoon && !finding.Ignored(session.Ignored, rekey.VerifiersFinding) {
		signs, err := rekey.OutsideVerifiers(ctx, p.Cluster.API, p.Cluster.Spec.Cluster.APIServer.ExtraArgs)
		if err != nil {
			return engine.Plan{}, err
		}
		if len(signs) > 0 {
			p.verified = true
			session.Warn(finding.Warnf(rekey.VerifiersFinding, "services outside the cluster may check its tokens, so the new key signs only an hour after it is published").
				Quoting(signs...).Next("the rotation stops there, and the same command carries on"))
		}
	}
	return p.plan(), nil
}

// check asks for every node that the keys concern: one that missed a stage would be locked out.
func (p planner) check() (found finding.List) {
	taken := map[string]bool{}
	members := map[etcd.ID]bool{}
	for _, h := range append(p.Working(), p.EtcdVoters()...) {
		if !h.Etcd() {
			taken[h.Facts.Name] = true
		}
		if member, err := p.MemberOf(p.Cluster.Etcd, h); err == nil {
			members[member.ID] = true
		}
		for _, operation := range h.Facts.Unfinished {
			if operation != node.Rotate && operation != node.Renew {
				unfinished := finding.Errorf(rotation.Finding, "it has an unfinished %s", operation).Next("%s", steps.HowToFinish(p.Snapshot, operation))
				found = append(found, survey.About(unfinished, h))
			}
		}
	}
	if stranded := p.Stranded(); len(stranded) > 0 && p.keys.ConcernsWorkers() {
		cutOff := finding.Errorf(rotation.Finding, "its balancer lists no control plane that runs").Next("run `slipway apply` first")
		found = append(found, survey.About(cutOff, stranded...))
	}
	hasKey := p.Serving().Any(func(h *survey.Host) bool { return h.Facts.Encrypts })
	if p.isNew && p.keys.Has(rotation.Encryption) && !p.keys.ForSettings && !hasKey { // some API servers may not read the key's file yet
		found = append(found, finding.Errorf(rotation.Finding, "encryption has not been turned on to the end").Next("run `slipway apply` first"))
	}
	// A control plane has the keys from early in its join, and a member of etcd before it has a Node.
	for _, h := range p.Newcomers().ControlPlanes() {
		_, noMember := p.MemberOf(p.Cluster.Etcd, h)
		if h.Facts.Began(node.Join) && (p.isNew || noMember == nil) {
			taken[h.Facts.Name] = true
			unfinished := finding.Errorf(rotation.Finding, "it has an unfinished %s", node.Join).Next("%s", p.howToInclude(h.Facts.Name))
			found = append(found, survey.About(unfinished, h))
		}
	}
	for _, other := range p.Cluster.Nodes {
		if !taken[other.Name] && (p.keys.ConcernsWorkers() || render.IsControlPlane(other)) {
			missed := finding.Errorf(rotation.Finding, "the node %s would not get the new %s", other.Name, rotation.Names(p.keys.Subjects()))
			found = append(found, missed.Next("%s", p.howToInclude(other.Name)))
		}
	}
	found = append(found, p.checkMove()...)
	for _, member := range p.Cluster.Etcd {
		if !members[member.ID] && found == nil && runsEtcd(p.Snapshot) {
			found = append(found, p.missedMember(member))
		}
	}
	return found
}

func (p planner) missedMember(member etcd.MemberHealth) finding.Finding {
	if !p.HostedEtcd() || member.Learner {
		return finding.Errorf(rotation.Finding, "the etcd member %s belongs to no node of the file", member.Label()).
			Next("if it is gone for good, run `%s`", etcd.RemoveCommand("slipway", member.Member))
	}
	missed := finding.Errorf(rotation.Finding, "the etcd member %s is on no host that takes part", member.Label())
	isDead := p.Dead().Any(func(h *survey.Host) bool {
		_, own := p.Remains(h)
		return own != nil && own.ID == member.ID
	})
	switch {
	case isDead:
		return missed.Next("run `slipway apply` first")
	case p.Fleet.Local:
		return missed.Next("pass the fleet's file with -f")
	}
	return missed.Next("%s", survey.HowToList(member.Member))
}

func (p planner) howToInclude(name string) string {
	joining := p.Newcomers().Any(func(h *survey.Host) bool { return h.Facts.Name == name && h.Facts.Began(node.Join) })
	leaving := p.Hosts.Any(func(h *survey.Host) bool {
		own := p.NodeOf(h)
		return h.Absent() && own != nil && own.Name == name
	})
	switch {
	case p.Fleet.Local:
		return "write a file for the fleet with `slipway adopt`, and pass it with -f"
	case leaving || joining && p.isNew:
		return "run `slipway apply` first"
	case joining:
		return "it cannot finish its join now; mark it `state: absent` and apply first"
	}
	return "list it in the file; or, if it is gone for good, mark it `state: absent` and apply first"
}

// plan does the cluster's own work between two stages unless some node is past it.
func (p planner) plan() engine.Plan {
	var plan engine.Plan
	if p.isNew {
		plan.Commands = []condition.Command{condition.BeginRotation}
	}
	if p.backsUp {
		plan.AddOn(p.Cluster.Lead, steps.SaveAside("before-rotation"))
	}
	furthest := p.furthest()
	if furthest < rotation.Switch {
		plan.AddForCluster(revokeUpload())
	}
	last := rotation.Finished
	if p.keepOld {
		last = rotation.Drop - 1
	}
	for stage := rotation.Trust; stage <= last; stage++ {
		stepOf := func(h *survey.Host) engine.Step {
			// A node records the last stage just before it closes its journal, and no later stage would close that.
			leftOpen := stage == rotation.Finished && h.Facts.Began(node.Rotate)
			if p.stageOf(h) >= stage && !leftOpen || !p.keys.Needs(stage) {
				return engine.Step{}
			}
			return p.stageStep(h, stage, furthest)
		}
		// Workers go first, so that a control plane has the keys for as long as any node needs them.
		if p.keys.ConcernsWorkers() && (stage.OfKubelets() || stage == rotation.Finished) {
			plan.Add(p.Working().Workers(), engine.AtOnce, stepOf)
		}
		// Only a control plane's record shows a rotation to be under way. So they begin it before the etcd hosts, and end it after them.
		hosts := p.Working().ControlPlanes().MoveToFront(func(h *survey.Host) bool { return h.Facts.Began(node.Rotate) })
		hosts = append(hosts, p.etcdHostsOf(stage)...)
		if stage == rotation.Finished {
			hosts = hosts.MoveToFront((*survey.Host).Etcd)
		}
		plan.Add(hosts, 1, stepOf)
		if furthest <= stage {
			p.planAfter(&plan, stage)
		}
		if stage == min(last, rotation.KubeletsDrop) {
			p.planCatchUp(&plan, furthest)
		}
	}
	return plan
}

var stageSteps = map[rotation.Stage]engine.Step{
	rotation.Trust:          {Action: "trust", Summary: "accept the new keys beside the old"},
	rotation.KubeletsTrust:  {Action: "trust", Summary: "have its kubelet and pods accept both CAs"},
	rotation.Switch:         {Action: "switch", Summary: "sign and encrypt with the new keys"},
	rotation.KubeletsSwitch: {Action: "switch", Summary: "give its kubelet and pods new credentials"},
	rotation.Drop:           {Action: "drop", Summary: "refuse the old keys"},
	rotation.KubeletsDrop:   {Action: "drop", Summary: "have its kubelet and pods forget the old CA"},
	rotation.Finished:       {Action: "finish", Summary: "delete its copy of the old keys"},
}

func (p planner) stageStep(h *survey.Host, stage, furthest rotation.Stage) engine.Step {
	task := agent.Rotate{Task: noderotate.Task{Rotation: p.keys, Stage: stage, ClusterStage: furthest}}
	switch {
	case h.Etcd():
		task.Rotation = p.keys.ForEtcdHost()
	case !h.ControlPlane():
		task.Rotation = p.keys.WithoutSecrets()
	}
	signForKubelet := func(_ context.Context, _ *engine.Run, task *agent.Rotate) (needed bool, err error) {
		if stage == rotation.KubeletsSwitch && p.keys.Has(rotation.CA) {
			task.Kubelet, err = kubeletCredentials(p.keys, h.Facts.Name)
		}
		return true, err
	}
	return stageSteps[stage].Doing(engine.PerformWith(task, signForKubelet), engine.Call(followNewCredentials))
}

// followNewCredentials reads the lead's admin.conf again, which its stage has changed.
func followNewCredentials(ctx context.Context, r *engine.Run, step engine.Step) error {
	if step.On.Is(r.Lead()) {
		return r.Follow(ctx, step.On)
	}
	return nil
}

// kubeletCredentials last as long as the controller manager's usually do. The kubelet renews them itself.
func kubeletCredentials(keys rotation.Rotation, name string) (key rotation.Key, err error) {
	ca, err := keys.Pairs[rotation.CA].New.Authority()
	if err == nil {
		key.Public, key.Private, err = ca.Credentials(pki.NodeClient(name), config.ECDSAP256, time.Now(), pki.DefaultValidity)
	}
	return key, err
}
