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
	if refused := append(c.refuseSettings(), c.refuseVersions(dry.View(node.Preflight))...); len(refused) > 0 {
		return result, refused
	}
	if err := dry.Run(ctx, plan.Select(c.newPass(dry).steps(), func(step string) bool { return step != stepHistory })); err != nil {
		return result, err
	}
	return c.rehearse(ctx, dry, use)
}

// rehearse follows the dry run, whose view has the files as the change would write them.
func (c *change) rehearse(ctx context.Context, dry *node.Node, use rehearsal.Use) (rehearsal.Result, error) {
	subject, err := rehearsal.OfRollout(ctx, dry.View(node.Preflight), c.newPass(dry).rollout, c.reader)
	if err != nil {
		return rehearsal.Result{}, err
	}
	return rehearsal.Run(ctx, subject, c.Report, use)
}
