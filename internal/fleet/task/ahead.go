package task

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/node/rehearsal"
	"slipway/internal/op/apply"
	"slipway/internal/op/upgrade"
	"slipway/internal/plan"
)

func (r Request) rehearseChange(ctx context.Context, options node.Options) error {
	file, chosen, err := r.change(ctx, options)
	if err == nil {
		_, err = apply.Rehearse(ctx, file, chosen, tellOf(options))
	}
	return err
}

func (r Request) rehearseUpgrade(ctx context.Context, options node.Options) error {
	chosen, err := r.upgradeOptions(options)
	if err == nil {
		_, err = upgrade.Rehearse(ctx, chosen, tellOf(options))
	}
	return err
}

func tellOf(options node.Options) rehearsal.Use {
	return func(_ rehearsal.Copy, seen rehearsal.Result, _ error) error {
		seen.Tell((&plan.Runner{Report: options.Report}).View("rehearse"))
		return nil
	}
}

// lookAhead judges this node, with the file's settings, by a version that is several minors away. What is removed stays removed,
// so the last one stands for all on the way.
func (r Request) lookAhead(ctx context.Context, options node.Options) error {
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return err
	}
	running, err := local.Spec(r.Stored)
	if err != nil {
		return err
	}
	file, facts := r.file(), running.Facts
	document := r.runningNode(file, local)
	own, _ := running.OwnDocuments()
	file.Cluster = cmp.Or(file.Cluster, &own)
	file.Cluster.KubernetesVersion, running.Settings.KubeadmVersion, facts.BundledTags = r.Kubernetes, "", r.BundledTags
	next, found := file.ChangeSpec(running, facts, document)
	if next == nil {
		return found
	}
	return judge(options, slices.Concat(found.With(finding.Error), check.UpgradeConfig(next), check.UpgradeHost(ctx, next)).Ignoring(r.Ignored))
}
