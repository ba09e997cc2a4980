package etcdhost

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/address"
	"slipway/internal/node/edits"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Change says how a running etcd host is brought up to a Goal. With DryRun it is only previewed.
type Change struct {
	node.Options
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	// Tag is etcd's new image tag. Without one the member keeps its version.
	Tag string
	// Move is set while the host's address changes.
	Move *address.Move
	// ShowEdits warns of hand edits, for a dry run. DiscardEdits overwrites them. Otherwise they stop the change.
	ShowEdits, DiscardEdits bool
	// Confirm is asked between the dry run and the first change. An error stops the run.
	Confirm func(Result) error
}

// Result says what differed.
type Result struct {
	Differs bool
	// Restarts names "etcd" and "kubelet".
	Restarts []string
	// HandEdits reports edits that the change would lose.
	HandEdits bool
}

// Configure rolls the change back if the member does not come through it.
func Configure(ctx context.Context, goal Goal, change Change) (result Result, err error) {
	live, err := node.OpenEtcdHost(ctx, change.Options, node.Apply)
	if err != nil {
		return result, err
	}
	defer live.Close(&err)
	running, err := live.Spec(live.EtcdHost.Stored)
	if err != nil {
		return result, err
	}
	member := node.Manifest(plan.Disk(), running.Layout, layout.Etcd)
	if member == nil {
		return result, finding.Errorf("ManifestRejected", "%s is missing, or cannot be read", running.Layout.Manifest(layout.Etcd)).
			Next("put it back; or mark this host `state: absent`, apply, and take the mark away")
	}
	running = atTag(running, render.ImageTag(member))
	goal.Spec = atTag(goal.Spec, cmp.Or(change.Tag, render.ImageTag(member)))
	had := append(slices.Clone(running.Facts.FormerAddresses), running.Endpoint.AdvertiseAddress)
	goal.Spec.Facts.FormerAddresses = address.Others(goal.Spec.Endpoint.AdvertiseAddress, had, change.Move)
	live.Secrets.MeetSpec(running)
	live.Secrets.MeetSpec(goal.Spec)

	c := configuration{Change: change, goal: goal, running: running}
	if result, err = c.preview(ctx, live); err != nil || change.DryRun {
		return result, err
	}
	if err := change.Confirm(result); err != nil {
		return result, err
	}
	r := run{Goal: goal, node: live}
	if result.Differs || live.Resumed() {
		if err := c.carryOut(ctx, r); err != nil {
			return result, err
		}
	}
	live.Report = nil
	return result, live.Complete(ctx, plan.InOrder(r.recordSteps("record")))
}

// carryOut rolls nothing back to an address that is gone.
func (c *configuration) carryOut(ctx context.Context, r run) error {
	rollout, steps := c.steps(r)
	if c.Move == nil || host.HasAddress(c.running.Endpoint.AdvertiseAddress) {
		return rollout.Attempt(ctx, steps)
	}
	err := r.node.Run(ctx, steps)
	if ctx.Err() != nil {
		return node.Interrupted()
	}
	return err
}

// atTag leaves a Spec that gives the tag anyway as it is, so that the host's record does not pin it.
func atTag(spec *config.Spec, tag string) *config.Spec {
	if tag == "" || release.TagOf(spec.Image(layout.Etcd)) == tag {
		return spec
	}
	return staticpod.WithEtcdTag(spec, tag)
}

type configuration struct {
	Change
	goal    Goal
	running *config.Spec
	edits   finding.List
}

// preview checks the change, and runs its steps dry. Only a dry run reports them.
func (c *configuration) preview(ctx context.Context, live *node.Node) (Result, error) {
	var result Result
	dry := live.Preview(func(event plan.Event) {
		if event.Kind == plan.Changed {
			result.Differs = true
		}
		if strings.HasSuffix(event.Text, ".crt") {
			event.Diff = "" // PEM shows nobody what differs
		}
		if c.DryRun && event.Kind != plan.Finished {
			c.Report(event)
		}
	})
	if err := c.judge(dry.View(node.Preflight), live.State); err != nil {
		return result, err
	}
	result.HandEdits = c.ShowEdits && len(c.edits) > 0

	rollout, steps := c.steps(run{Goal: c.goal, node: dry})
	notesRestarts := plan.Step{Name: "restarts", Plan: func(ctx context.Context, v plan.View) (_ []plan.Change, err error) {
		if result.Restarts, err = rollout.Restarts(v); v.Owed(kubelet.Owed) || !kubelet.Status(ctx).Active {
			result.Restarts = append(result.Restarts, diagnose.Kubelet)
		}
		return nil, err
	}}
	at := slices.IndexFunc(steps, func(step plan.Step) bool { return step.Name == "kubelet/restart" })
	err := dry.Run(ctx, plan.InOrder(slices.Insert(steps, at, notesRestarts)))
	return result, err
}

func (c *configuration) judge(v plan.View, state node.State) (err error) {
	spec := c.goal.Spec
	from, to := c.running.Cluster.Etcd.Local.DataDir, spec.Cluster.Etcd.Local.DataDir
	if from != to {
		return staticpod.Refusal("etcd.local.dataDir", from, to, staticpod.EtcdEmpty).At(spec.Place(config.ClusterKind, "etcd.local.dataDir"))
	}
	missing := check.FlagFiles(spec, c.goal.Files.Over(v.ReadFile), func(string) bool { return false })
	if err := v.Judge(append(check.Config(spec), missing...).Ignoring(c.Ignored)); err != nil {
		return err
	}
	if c.edits, err = edits.Find(v, state, c.running, spec); err != nil {
		return err
	}
	if c.ShowEdits {
		return v.Judge(c.edits.Ignoring([]string{edits.Finding}))
	}
	return edits.Judge(v, c.edits, c.Program, c.DiscardEdits)
}

// steps is the whole change.
func (c *configuration) steps(r run) (*staticpod.Rollout, []plan.Step) {
	rollout := &staticpod.Rollout{Node: r.node, Previous: c.running, Spec: r.Spec, StaysUnfinished: true}
	member := address.Member{Spec: r.Spec, Move: c.Move}
	var announce, settle []plan.Step
	if c.Move != nil {
		v := r.node.View(staticpod.Phase)
		rollout.Moving, rollout.Peers = address.IsCutOff(v, r.Spec.Layout), c.Move.Peers()
		if slices.Contains(edits.Settled(v, r.Spec), layout.Etcd) { // it may have been brought back at its new address already
			rollout.Peers = nil
		}
		announce = []plan.Step{{Name: "etcd/announce", Plan: member.PlanAnnounce}}
		settle = []plan.Step{{Name: "etcd/peer-url", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return member.PlanSettle(ctx, v, r.Spec.Endpoint != c.running.Endpoint)
		}}}
	}
	saveEdits := plan.Step{Name: "backup", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		if len(c.edits) == 0 {
			return nil, nil
		}
		return edits.SaveFiles(v, r.Spec.Layout)
	}}
	return rollout, plan.InOrder(slices.Concat(
		[]plan.Step{saveEdits},
		r.hostSteps(),
		[]plan.Step{r.imageStep()},
		announce,
		r.certificateSteps(),
		r.kubeletSteps(false),
		rollout.Steps(),
		[]plan.Step{rollout.Steady()},
		c.upkeepSteps(r),
		r.closingSteps(),
		settle,
	))
}
