// Package apply is `apply` and `diff` on one node.
package apply

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/address"
	"slipway/internal/node/edits"
	"slipway/internal/node/files"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
)

// EditPolicy says what becomes of hand edits that a change would lose.
type EditPolicy int

// The policies.
const (
	StopAtEdits EditPolicy = iota
	// ShowEdits warns of them, and is for a dry run.
	ShowEdits
	DiscardEdits
)

// Options are the choices of apply. With DryRun it is diff.
type Options struct {
	node.Options
	// Ignored names the checks whose errors count as warnings.
	Ignored []string
	Edits   EditPolicy
	// Files are a fleet's for this node. Nil leaves all files as they are.
	Files *files.Set
	// InFleet says that a fleet runs the change, which drains the node and prepares the others first.
	InFleet bool
	// Move is set by a fleet that changes its hosts' addresses, and that sees to the other nodes.
	Move *address.Move
	// LeavesLoopback sends what dials another tool's local proxy to the node's balancer, if the config gives it one.
	LeavesLoopback bool
	// DeleteEmptyDirData lets the kubelet's restart end pods that have such data.
	DeleteEmptyDirData bool
	// Rehearse tries a control plane's change on a copy first.
	Rehearse bool
	// Preview is told of the dry run that comes first.
	Preview func(plan.Event)
	// Confirm is asked between the dry run and the first change. An error stops the run.
	Confirm func(Result) error
}

// Result says what differed from the config.
type Result struct {
	Node         string `json:"node"`
	ControlPlane bool   `json:"controlPlane"`
	// Differences are the changes that the node and the cluster need, or with Applied those that they got.
	Differences []Difference `json:"differences"`
	// Restarts names static pods, "kubelet", "kube-proxy" and "coredns", in the order of their restarts.
	Restarts []string `json:"restarts"`
	// KubeletKeepsPods says that the kubelet restarts with settings under which its pods run on.
	KubeletKeepsPods bool `json:"kubeletKeepsPods,omitempty"`
	// KubeletSettings are the values that change in the kubelet's config, as JSON, by their paths.
	KubeletSettings map[string]string `json:"kubeletSettings,omitempty"`
	Applied         bool              `json:"applied"`
	// HandEdits reports edits that the change would lose, and at which apply therefore stops.
	HandEdits bool `json:"handEdits,omitempty"`
	// RecordsEdits reports a change that does nothing but write down hand edits with which the node already runs.
	RecordsEdits bool `json:"recordsEdits,omitempty"`
	// StagesAhead reports security Settings that need more than this node's change.
	StagesAhead bool `json:"stagesAhead,omitempty"`
	// Behind is worked out only on a control plane.
	Behind []NodeBehind `json:"behind"`
}

// DisturbsPods reports a change that may end the node's pods.
func (r Result) DisturbsPods() bool {
	return slices.Contains(r.Restarts, diagnose.Kubelet) && !r.KubeletKeepsPods
}

// StoresConfig reports a change of the config that the cluster stores, which the other nodes follow.
func (r Result) StoresConfig() bool {
	return slices.ContainsFunc(r.Differences, func(d Difference) bool { return plan.Under(d.Step, "upload-config") })
}

// Difference is one change.
type Difference struct {
	Step   string `json:"step"`
	Change string `json:"change"`
}

// NodeBehind is another node that does not run the config yet.
type NodeBehind struct {
	Name         string   `json:"name"`
	ControlPlane bool     `json:"controlPlane"`
	Reasons      []string `json:"reasons"`
}

// Run brings this node, and on a control plane the cluster's objects, up to a file. A document that it leaves out stays as stored.
func Run(ctx context.Context, file *config.File, options Options) (result Result, err error) {
	c, live, dry, err := open(ctx, file, options)
	if err != nil {
		return result, err
	}
	defer live.Close(&err)
	if result, err = c.preview(ctx, dry); err != nil {
		return result, err
	}
	harm := slices.Concat(c.checkEmptyDirs(ctx, result), c.checkBalancers(ctx))
	if err := live.View(node.Preflight).Judge(harm.Ignoring(c.Ignored)); err != nil {
		return result, err
	}
	if options.Rehearse && len(result.Differences) > 0 {
		seen, err := c.rehearse(ctx, dry, nil)
		if err != nil {
			return result, err
		}
		seen.Tell(live.View("rehearse"))
	}
	if options.DryRun {
		return result, nil
	}
	if len(result.Differences) > 0 {
		if err := options.Confirm(result); err != nil {
			return result, err
		}
		if err := c.tryStore(ctx, live.View(node.Preflight)); err != nil {
			return result, err
		}
	}
	result.Applied = len(result.Differences) > 0
	return result, c.carryOut(ctx, live, result.Applied || c.resumed)
}

// open takes the node, and works out what it is to become.
func open(ctx context.Context, file *config.File, options Options) (c *change, live, dry *node.Node, err error) {
	if err := file.Require(config.ClusterKind, config.InitKind, config.JoinKind, config.KubeletKind, config.KubeProxyKind, config.SettingsKind); err != nil && file.Fleet == nil {
		return nil, nil, nil, err
	}
	if live, err = node.Open(ctx, options.Options, node.Apply); err != nil {
		return nil, nil, nil, err
	}
	c, dry = &change{Options: options, file: file, local: live.Local, resumed: live.Resumed()}, live.Preview(options.Preview)
	if err = c.resolve(ctx, dry); err != nil {
		live.Close(&err)
	}
	return c, live, dry, err
}

// preview checks the change and runs its steps dry.
func (c *change) preview(ctx context.Context, dry *node.Node) (Result, error) {
	result := Result{Node: c.wanted.Node.Name, ControlPlane: c.wanted.ControlPlane, Differences: []Difference{}, Behind: c.behind()}
	report := dry.Report
	dry.Report = func(event plan.Event) {
		if event.Kind == plan.Changed {
			result.Differences = append(result.Differences, Difference{event.Step, event.Text})
		}
		if strings.HasSuffix(event.Text, ".crt") {
			event.Diff = "" // a note says what differs, which PEM does not show
		}
		if event.Kind != plan.Finished {
			report(event)
		}
	}
	if err := c.judge(ctx, dry.View(node.Preflight)); err != nil {
		return result, err
	}
	run := c.newPass(dry)
	err := dry.Run(ctx, plan.Select(run.steps(), func(step string) bool { return step != stepHistory }))
	result.Restarts, result.HandEdits = run.restarts, c.Edits == ShowEdits && len(c.edits) > 0
	result.KubeletKeepsPods, result.KubeletSettings = run.kubeletKeepsPods, run.kubeletChange.Settings
	result.RecordsEdits = c.onlyRecordsEdits(result)
	settings, reached := c.shared.Settings, c.shared.Settings.Progress()
	result.StagesAhead = result.ControlPlane && (settings.SignsKubelets() && !reached.KubeletsVerified ||
		c.shared.Cluster.OwnsEncryption() && settings.EncryptsSecrets() != reached.SecretsEncrypted)
	return result, err
}

// tryStore proves a store of backups before the change that brings it. One that is down does not hold up other changes.
func (c *change) tryStore(ctx context.Context, v plan.View) error {
	backups := c.wanted.Settings.Backups
	if backups == nil || !timer.StoreIsNew(c.stored.Settings.Backups, backups, c.read(v)) {
		return nil
	}
	return v.Judge(timer.TryStore(ctx, c.wanted, c.read(v), c.reader).Ignoring(c.Ignored))
}

// carryOut makes the change, when there is work, and records that the node runs this config.
func (c *change) carryOut(ctx context.Context, live *node.Node, work bool) error {
	live.Store = kube.Store{Connect: c.connect, Timeout: c.wanted.APITimeout()}
	if work {
		run := c.newPass(live)
		steps := plan.InOrder(append([]plan.Step{{Name: "backup", Plan: c.planBackup}}, run.steps()...))
		if !c.addressGone {
			if err := run.rollout.Attempt(ctx, steps); err != nil {
				return err
			}
		} else if err := live.Run(ctx, steps); ctx.Err() != nil {
			return node.Interrupted()
		} else if err != nil {
			return append(finding.From(err), finding.Warnf("NotRolledBack", "nothing was put back, since the old address %s is gone", c.running.Endpoint.AdvertiseAddress).
				Next("mend the cause, and run the same command again"))
		}
	}
	live.Report = nil // bookkeeping is no news
	return live.Complete(ctx, plan.InOrder([]plan.Step{c.unlessFull(plan.Step{Name: "record", Plan: c.planNodeRecord}), {Name: "files", Plan: c.planFilesRecord}, {Name: node.Finish, Plan: c.planState}}))
}

// planBackup keeps what a rerun or the operator may need from before the change.
func (c *change) planBackup(_ context.Context, v plan.View) ([]plan.Change, error) {
	if _, err := endpointBefore(v, c.running.Endpoint); err != nil || len(c.edits) == 0 {
		return nil, err
	}
	return edits.SaveFiles(v, c.wanted.Layout)
}

func (c *change) planState(ctx context.Context, v plan.View) ([]plan.Change, error) {
	state := c.local.State
	state.Node, state.PatchesDir, state.Patches = c.wanted.Node, c.wanted.PatchesDir, c.wanted.Facts.Patches
	state.FormerAddresses = c.wanted.Facts.FormerAddresses
	state.NoClusterKubeletArgs, state.Asked = c.optedOut, c.asked(ctx)
	return state.Plan(v, c.wanted.Layout)
}

// asked makes an init or a join with this file count as done, and one with the file from before as different.
func (c *change) asked(ctx context.Context) node.Fingerprint {
	asked := node.Fingerprint{}
	before, after := node.InitFingerprint(c.stored), node.InitFingerprint(c.shared)
	for part, hash := range c.local.State.Asked {
		if asked[part] = hash; before[part] != after[part] {
			asked[part] = after[part]
		}
	}
	// These commands take what the file leaves out from the host, not from the node as it is.
	facts, err := node.Facts(ctx, node.Need{Program: c.Program, Runtime: true}, c.document.Registration.CRISocket, c.document.Patches.Dir())
	switch {
	case err != nil:
	case c.document.Kind == config.JoinKind && c.file.Join.Discovery != (config.Discovery{}):
		join, _ := c.file.JoinConfig(facts)
		return node.JoinFingerprint(join, facts.Patches).Skipping(join.SkipPhases)
	case c.founder() && c.file.Cluster != nil:
		if spec, _ := c.file.InitSpec(facts); spec != nil {
			return node.InitFingerprint(spec).Skipping(spec.SkipPhases)
		}
	}
	return asked
}

// founder reports the node that init made: no other has this file.
func (c *change) founder() bool {
	return host.Exists(c.local.Facts.Layout.Kubeconfig(layout.SuperAdminConf))
}
