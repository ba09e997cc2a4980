package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/rekey"
	"slipway/internal/fleet/task"
	"slipway/internal/op/rotate"
	"slipway/internal/pki"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// Rotate replaces keys while the cluster runs.
type Rotate struct {
	rotate.Choice
	// KeepOld stops before the old keys are dropped.
	KeepOld bool
	// Undo takes back a rotation that has not begun to drop them.
	Undo bool
}

// backupCheck can be ignored where the cluster is backed up in another way.
const backupCheck = "Backup"

// Run carries on a rotation that is under way. With no file it is for this machine.
func (o Rotate) Run(ctx context.Context, file *config.File, options Options) (Result, error) {
	return verb{plan: o.plan, finish: (*run).renewKubeconfig}.run(ctx, file, options)
}

func (o Rotate) plan(r *run, ctx context.Context) (Plan, error) {
	if p := r.planRotationWithoutAPI(); p.Partial {
		return p, nil
	}
	if err := r.judge(slices.Concat(r.keepAsItIs(), r.refuseHosts())); err != nil {
		return Plan{}, err
	}
	current, begun := r.rotationUnderway()
	switch same := o.WhereItCan || slices.Equal(current.Subjects(), o.Subjects); {
	case !begun && o.Undo:
		return Plan{}, finding.Errorf(rotation.Finding, "no rotation is under way, so there is none to take back").Next("once the old keys are dropped, the way back is the backup from before")
	case !begun:
		return r.planNewRotation(ctx, o.Choice, o.KeepOld, false)
	case !same || current.ForSettings || current.Undoing && !o.Undo:
		return Plan{}, current.InTheWay("no other can begin")
	case o.Undo && !current.Undoing && r.dropBegun(current.Rotation):
		return Plan{}, finding.Errorf(rotation.Finding, "the old keys are already being dropped, so the rotation cannot be taken back").Next("finish it without --undo")
	case o.Undo && !current.Undoing:
		return r.planRotation(ctx, current.Reversed(), o.KeepOld)
	}
	return r.planRotation(ctx, current.Rotation, o.KeepOld)
}

// rotationUnderway is a control plane's record, which has the keys. The way back has begun if any has that.
func (s *state) rotationUnderway() (rotation.Progress, bool) {
	hosts := filter(s.serving(), func(h *host) bool { return h.facts.Rotation.Underway() })
	if len(hosts) == 0 {
		return rotation.Progress{}, false
	}
	return inFront(hosts, func(h *host) bool { return h.facts.Rotation.Undoing })[0].facts.Rotation, true
}

func (h *host) stageOf(r rotation.Rotation) rotation.Stage {
	if h.facts.Rotation.ID != r.ID {
		return 0
	}
	return h.facts.Rotation.Done
}

func (s *state) dropBegun(r rotation.Rotation) bool {
	return slices.ContainsFunc(s.members(), func(h *host) bool {
		return h.stageOf(r) >= rotation.Drop || h.stageOf(r) == rotation.Drop-1 && h.facts.Began(task.Rotate)
	})
}

// planRotationWithoutAPI finishes a stage that was cut off while it had the only API server down.
func (s *state) planRotationWithoutAPI() (p Plan) {
	if s.cluster != nil && s.cluster.lead == nil {
		p.add(filter(s.serving(), func(h *host) bool { return h.facts.Began(task.Rotate) && h.facts.Rotation.Underway() }), 1, func(h *host) Step {
			return stageStep(h, h.facts.Rotation.Rotation, h.facts.Rotation.Done+1)
		})
	}
	p.Partial = len(p.stages) > 0
	return p
}

func (r *run) planNewRotation(ctx context.Context, choice rotate.Choice, keepOld, forSettings bool) (Plan, error) {
	var fresh rotation.Rotation
	request, lead := plain(task.BeginRotation), r.cluster.lead
	request.Choice, request.DryRun = choice, true
	if err := lead.perform(ctx, request, r.progress(lead), &fresh); err != nil {
		return Plan{}, err
	}
	fresh.ForSettings = forSettings
	p, err := r.planRotation(ctx, fresh, keepOld)
	// The backup that turning encryption on would take first is the very copy in the clear that it is meant to end.
	if !finding.Ignored(r.Ignored, backupCheck) && (!forSettings || choice.ToClear) {
		step := saveAside("before-rotation")
		step.host, step.Host = lead, lead.label()
		p.stages = slices.Insert(p.stages, 0, stage{[]Step{step}, 1})
	}
	return p, err
}

// refuseRotation asks for every node that the keys concern: one that missed a stage would be locked out.
func (s *state) refuseRotation(r rotation.Rotation) (found finding.List) {
	everyNode := r.Has(rotation.CA, rotation.ServiceAccount)
	for _, other := range s.cluster.nodes {
		if (everyNode || render.IsControlPlane(other)) && !slices.ContainsFunc(s.members(), func(h *host) bool { return h.facts.Name == other.Name }) {
			remedy := "list it in the file; or, if it is gone for good, mark it `state: absent` and apply first"
			if s.local {
				remedy = "write a file for the fleet with `slipway adopt`, and pass it with -f"
			}
			found = append(found, finding.Errorf(rotation.Finding, "the node %s would not get the new %s", other.Name, rotation.Names(r.Subjects())).Next("%s", remedy))
		}
	}
	for _, member := range s.cluster.etcd {
		if s.nodeNamed(member.Name) == nil {
			found = append(found, finding.Errorf(rotation.Finding, "the etcd member %s has no Node", member.Label()).Next("if it is gone for good, run `%s`", etcd.RemoveCommand("slipway", member.Member)))
		}
	}
	for _, h := range s.members() {
		if others := filter(h.facts.Unfinished, func(kind task.Kind) bool { return kind != task.Rotate }); len(others) > 0 {
			found = append(found, about(finding.Errorf(rotation.Finding, "it has an unfinished %s", others[0]).Next("finish that first"), h))
		}
	}
	return found
}

// planRotation plans what is left. The cluster's own work between two stages is done unless some node is past it.
func (r *run) planRotation(ctx context.Context, keys rotation.Rotation, keepOld bool) (p Plan, err error) {
	if err := r.judge(r.refuseRotation(keys)); err != nil {
		return p, err
	}
	var furthest rotation.Stage
	for _, h := range r.members() {
		furthest = max(furthest, h.stageOf(keys))
	}
	if keys.Has(rotation.CA, rotation.ServiceAccount) && furthest < rotation.Drop {
		holders, err := rekey.Holders(ctx, r.cluster.api, keys)
		if err := cmp.Or(err, r.judge(holders)); err != nil {
			return p, err
		}
	}
	for stage := rotation.Trust; stage <= rotation.Finished && (!keepOld || stage < rotation.Drop); stage++ {
		step := func(h *host) Step {
			if h.stageOf(keys) >= stage || !keys.Needs(stage) || !h.ControlPlane() && !keys.Has(rotation.CA, rotation.ServiceAccount) {
				return Step{}
			}
			return stageStep(h, keys, stage)
		}
		// Workers go first, so that a control plane has the keys for as long as any node needs them.
		if stage.OfKubelets() || stage == rotation.Finished {
			p.add(workers(r.members()), atOnce, step)
		}
		p.add(inFront(controlPlanes(r.members()), func(h *host) bool { return h.facts.Began(task.Rotate) }), 1, step)
		if furthest <= stage {
			r.planBetweenStages(&p, keys, stage)
		}
	}
	return p, nil
}

func stageStep(h *host, keys rotation.Rotation, stage rotation.Stage) Step {
	step := map[rotation.Stage]Step{
		rotation.Trust:          stepf("trust", "accept the new keys beside the old"),
		rotation.KubeletsTrust:  stepf("trust", "have its kubelet and pods accept both CAs"),
		rotation.Switch:         stepf("switch", "sign and encrypt with the new keys"),
		rotation.KubeletsSwitch: stepf("switch", "give its kubelet and pods new credentials"),
		rotation.Drop:           stepf("drop", "refuse the old keys"),
		rotation.KubeletsDrop:   stepf("drop", "have its kubelet and pods forget the old CA"),
		rotation.Finished:       stepf("finish", "delete its copy of the old keys"),
	}[stage]
	if keys.Has(rotation.EtcdCA) && !stage.OfKubelets() && stage != rotation.Finished {
		step.etcd = restartsMember
	}
	return step.doing(func(ctx context.Context, e *execution, _ Step) (err error) {
		request := plain(task.Rotate)
		if request.Rotation = (rotate.Task{Rotation: keys, Stage: stage}); !h.ControlPlane() {
			request.Rotation.Rotation = keys.ForWorker()
		}
		if stage == rotation.KubeletsSwitch && keys.Has(rotation.CA) {
			if request.Rotation.Kubelet, err = kubeletCredentials(keys, h.facts.Name); err != nil {
				return err
			}
		}
		if err := h.perform(ctx, request, e.progress(h), nil); err != nil || h != e.cluster.lead {
			return err
		}
		return e.makeLead(ctx, h) // its admin.conf has changed
	})
}

// kubeletCredentials last as long as the controller manager's usually do. The kubelet renews them itself.
func kubeletCredentials(keys rotation.Rotation, name string) (key rotation.Key, err error) {
	ca, err := keys.Pairs[rotation.CA].New.Authority()
	if err == nil {
		key.Public, key.Private, err = ca.Credentials(pki.NodeClient(name), config.ECDSAP256, time.Now(), pki.DefaultValidity)
	}
	return key, err
}

func (s *state) planBetweenStages(p *Plan, keys rotation.Rotation, after rotation.Stage) {
	add := func(needed bool, action Action, summary string, do func(rekey.Cluster, context.Context) error) {
		if needed {
			p.addForCluster(stepf(action, "%s", summary).doing(func(ctx context.Context, e *execution, step Step) error {
				return do(rekey.Cluster{API: e.cluster.api, Keys: keys, Stage: after, Ignored: e.Ignored, Note: func(text string) { e.note(step, text) }}, ctx)
			}))
		}
	}
	onLead := func(needed bool, action Action, summary string, do func(context.Context, *host, listener) error) {
		if needed {
			p.addForCluster(stepf(action, "%s", summary).doing(func(ctx context.Context, e *execution, _ Step) error {
				return do(ctx, e.cluster.lead, e.progress(e.cluster.lead))
			}))
		}
	}
	ca, tokens, secrets := keys.Has(rotation.CA), keys.Has(rotation.ServiceAccount), keys.Has(rotation.Encryption)
	add((after == rotation.Trust || after == rotation.Drop) && keys.Has(rotation.CA, rotation.FrontProxyCA), "publish", "bring the CAs that the cluster publishes up to date", rekey.Cluster.Publish)
	add(after == rotation.KubeletsSwitch && tokens, "tokens", "have the tokens in Secrets made anew", rekey.Cluster.RenewTokens)
	add(ca && (after == rotation.KubeletsTrust || after == rotation.KubeletsDrop) || tokens && after == rotation.KubeletsSwitch, "restart", "restart the system's pods", rekey.Cluster.RestartSystem)
	onLead(after == rotation.KubeletsSwitch && secrets, "rewrite", "store every Secret again, and check that in etcd", func(ctx context.Context, lead *host, listen listener) error {
		request := plain(task.RewriteSecrets)
		request.Rotation.Rotation = keys
		return lead.perform(ctx, request, listen, nil)
	})
	onLead(after == rotation.KubeletsDrop && secrets && s.cluster.etcd != nil, "defragment", "clear the old values out of etcd's history", func(ctx context.Context, lead *host, listen listener) error {
		return lead.ask(ctx, listen, nil, "--"+RelayedFlag, "etcd", "defrag")
	})
}
