package agent

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/rehearsal"
	"slipway/internal/op/apply"
	"slipway/internal/op/balance"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// asApply is the fleet's file as this node is to apply it.
func (c Config) asApply(ctx context.Context, e env) (*config.File, apply.Options, error) {
	options := apply.Options{Options: e.Options, Ignored: e.ignored, Edits: c.Edits, Preview: e.Report}
	options.InFleet, options.DeleteEmptyDirData, options.Move = true, c.DeleteEmptyDirData, c.Move
	local, err := node.ReadLocal(ctx, e.Program)
	if err != nil {
		return nil, options, err
	}
	file := c.file()
	options.LeavesLoopback = file.Fleet != nil && file.Fleet.ConvertFrom != ""
	document := c.runningNode(file, local)
	if !c.KeepFiles {
		own, err := c.nodeFiles(file, &document, local.State.PatchesDir)
		if err != nil {
			return nil, options, err
		}
		options.Files = &own
	}
	if c.Host.ControlPlane() {
		file.Init, file.Join = asInit(document), nil
	} else {
		file.Init, file.Join = nil, asJoin(document)
	}
	if file.Cluster != nil {
		file.Cluster.KubernetesVersion = "" // the running one: versions are Upgrade's
	}
	if !e.DryRun {
		options.Preview = func(plan.Event) {} // the operator has seen it
	}
	return file, options, nil
}

// PreviewConfigure says what Configure would change. Each change also comes as an event, with its diff.
type PreviewConfigure struct{ Config }

func (t PreviewConfigure) answer(ctx context.Context, e env) (apply.Result, error) {
	file, options, err := t.asApply(ctx, e.dryRun())
	if err != nil {
		return apply.Result{}, err
	}
	return apply.Run(ctx, file, options)
}

// Configure brings a node up to the file.
type Configure struct {
	Config
	// Approved is the preview that the operator agreed to. It is nil for a change that is only finished, while no API server answers.
	Approved *apply.Result
}

// Effects implements Change. The host holds itself to the preview, so that can be trusted.
func (t Configure) Effects() Effects {
	if t.Approved == nil {
		return Effects{Command: condition.Configure, StopsMember: true, StopsAPIServer: true}
	}
	return Effects{
		Command:           condition.Configure,
		StopsMember:       slices.Contains(t.Approved.Restarts, layout.Etcd),
		StopsAPIServer:    slices.Contains(t.Approved.Restarts, layout.APIServer),
		RestartsKubelet:   slices.Contains(t.Approved.Restarts, "kubelet"),
		DisturbsPods:      t.Approved.DisturbsPods(),
		ChangesPodNetwork: t.Approved.ChangesPodNetwork(),
	}
}

func (t Configure) carryOut(ctx context.Context, e env) error {
	file, options, err := t.asApply(ctx, e)
	if err != nil {
		return err
	}
	options.Confirm = t.withinApproval
	_, err = apply.Run(ctx, file, options)
	return err
}

// withinApproval refuses work that the operator has not seen. The host plans again, and it or the cluster may have changed meanwhile.
func (t Configure) withinApproval(now apply.Result) error {
	if t.Approved == nil {
		return nil
	}
	var unseen []string
	for _, difference := range now.Differences {
		seen := slices.ContainsFunc(t.Approved.Differences, func(approved apply.Difference) bool { return approved.Step == difference.Step })
		if !seen && !restartsAPIClient(difference) && difference.Step != apply.StepProxyRules {
			unseen = append(unseen, difference.Change)
		}
	}
	if now.DisturbsPods() && !t.Approved.DisturbsPods() {
		unseen = append(unseen, "a restart of the kubelet that may end pods")
	}
	if unseen == nil {
		return nil
	}
	return planOutdated(unseen...)
}

// restartsAPIClient reports a plain restart of the controller manager or the scheduler.
// Those exit whenever another control plane's restart costs them their lease.
func restartsAPIClient(difference apply.Difference) bool {
	if strings.HasPrefix(difference.Change, "write ") {
		return false
	}
	return slices.ContainsFunc(layout.APIClients(), func(component string) bool { return plan.Under(difference.Step, node.PodPhase(component)) })
}

func planOutdated(changes ...string) error {
	return finding.Errorf("PlanOutdated", "the host needs changes that were not in the plan, so it was left as it is").Quoting(changes...).
		Next("run the same command again, which shows a new plan")
}

// RehearseChange tries the file's settings on a private copy of the control plane.
type RehearseChange struct{ Config }

// Effects implements Change.
func (RehearseChange) Effects() Effects { return Effects{Command: condition.Rehearse, Checks: true} }

func (t RehearseChange) carryOut(ctx context.Context, e env) error {
	file, options, err := t.asApply(ctx, e)
	if err != nil {
		return err
	}
	_, err = apply.Rehearse(ctx, file, options, e.tellOfRehearsal)
	return err
}

func (e env) tellOfRehearsal(_ rehearsal.Copy, seen rehearsal.Result, _ error) error {
	seen.Tell(e.view("rehearse"))
	return nil
}

// SetBalancer gives the node's balancer its list of API servers.
type SetBalancer struct {
	Backends []string
	// Image is empty for the one that the node runs.
	Image string
	// Store makes the list the cluster's, too.
	Store bool
}

// Effects implements Change.
func (SetBalancer) Effects() Effects { return Effects{Command: condition.Prepare} }

func (t SetBalancer) carryOut(ctx context.Context, e env) error {
	backends, err := render.ParseBackends(strings.Join(t.Backends, ","))
	if err != nil {
		return err
	}
	_, err = balance.Run(ctx, balance.Options{Options: e.Options, Backends: backends, Image: t.Image, Store: t.Store})
	return err
}

// PreviewBalancer gives an event for each change that a SetBalancer would make.
type PreviewBalancer struct{ Set SetBalancer }

func (t PreviewBalancer) answer(ctx context.Context, e env) (None, error) {
	return None{}, t.Set.carryOut(ctx, e.dryRun())
}
