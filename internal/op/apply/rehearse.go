package apply

import (
	"context"

	"slipway/internal/config"
	"slipway/internal/node"
	"slipway/internal/node/rehearsal"
	"slipway/internal/plan"
)

// Rehearse starts a copy of this control plane as the file would leave it. It leaves the verdict on flags and values to the components.
func Rehearse(ctx context.Context, file *config.File, options Options, use rehearsal.Use) (result rehearsal.Result, err error) {
	options.DryRun, options.Preview = true, func(plan.Event) {}
	c, live, dry, err := open(ctx, file, options)
	if err != nil {
		return result, err
	}
	defer live.Close(&err)
	if err := c.runUnchecked(ctx, dry); err != nil {
		return result, err
	}
	return c.rehearse(ctx, dry, use)
}

// Propose works out what the file would make of this node, and changes nothing.
func Propose(ctx context.Context, file *config.File, options Options) (proposal rehearsal.Proposal, err error) {
	options.DryRun, options.Preview = true, func(plan.Event) {}
	c, live, dry, err := open(ctx, file, options)
	if err != nil {
		return proposal, err
	}
	defer live.Close(&err)
	if err := c.runUnchecked(ctx, dry); err != nil {
		return proposal, err
	}
	// These were decoded from YAML, so they encode.
	kubelet, _ := config.Marshal(c.shared.Kubelet)
	settings, _ := config.Marshal(&c.shared.Settings)
	return rehearsal.Proposal{
		Stored:  config.Stored{Cluster: string(c.shared.StoredCluster()), Kubelet: string(kubelet), Settings: string(settings)},
		Patches: c.wanted.Facts.Patches,
		Files:   dry.View(node.Preflight),
		Secrets: dry.Secrets,
	}, nil
}

// runUnchecked runs the steps dry. It refuses only what can never change.
func (c *change) runUnchecked(ctx context.Context, dry *node.Node) error {
	if refused := append(c.refuseSettings(), c.refuseVersions(dry.View(node.Preflight))...); len(refused) > 0 {
		return refused
	}
	return dry.Run(ctx, plan.Select(c.newPass(dry).steps(), func(step string) bool { return step != stepHistory }))
}

// rehearse follows the dry run, whose view has the files as the change would write them.
func (c *change) rehearse(ctx context.Context, dry *node.Node, use rehearsal.Use) (rehearsal.Result, error) {
	subject, err := rehearsal.OfRollout(ctx, dry.View(node.Preflight), c.newPass(dry).rollout, c.reader)
	if err != nil {
		return rehearsal.Result{}, err
	}
	return rehearsal.Run(ctx, subject, c.Report, use)
}
