package task

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/plan"
)

func (r Request) configure(ctx context.Context, options node.Options) (node.ApplyResult, error) {
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return node.ApplyResult{}, err
	}
	file := r.file()
	if document := r.runningNode(file, local); r.Host.ControlPlane() {
		file.Init, file.Join = asInit(document), nil
	} else {
		file.Init, file.Join = nil, asJoin(document)
	}
	if file.Cluster != nil {
		file.Cluster.KubernetesVersion = "" // the running one: versions are Upgrade's
	}
	preview := options.Report
	if !r.DryRun {
		preview = func(plan.Event) {} // the operator has seen it
	}
	return node.Apply(ctx, file, node.ApplyOptions{
		Options: options, Ignored: r.Ignored, Edits: r.Edits, Preview: preview, Confirm: func(node.ApplyResult) error { return nil },
	})
}

// upgrade runs only its checks in a dry run.
func (r Request) upgrade(ctx context.Context, options node.Options) error {
	file := r.file()
	upgrade, findings := file.UpgradeConfig()
	if err := findings.Err(); err != nil {
		return err
	}
	on := func(choice *bool, otherwise bool) bool { return *cmp.Or(choice, &otherwise) }
	chosen, shared := upgrade.Apply, file.RoleDocument(r.Host.Role).Registration
	if r.DryRun {
		options.Phase = "preflight"
	}
	_, err := node.Upgrade(ctx, node.UpgradeOptions{
		Options: options, Version: r.Kubernetes, First: r.First, ComingTags: r.BundledTags,
		Etcd: on(chosen.EtcdUpgrade, true), RenewCertificates: on(chosen.CertificateRenewal, true), DiscardEdits: r.Edits == node.DiscardEdits,
		Allowed: check.Allowed{
			Force: on(chosen.ForceUpgrade, false), Candidates: on(chosen.AllowRCUpgrades, false), Experimental: on(chosen.AllowExperimentalUpgrades, false),
		},
		IgnorePreflightErrors: slices.Concat(r.Ignored, shared.IgnorePreflightErrors, chosen.IgnorePreflightErrors),
		ImagePullPolicy:       cmp.Or(shared.ImagePullPolicy, chosen.ImagePullPolicy), ImagePullSerial: chosen.ImagePullSerial, Timeouts: *upgrade.Timeouts,
	})
	return err
}

func restartKubelet(ctx context.Context) error {
	service, err := host.Kubelet()
	if err != nil {
		return err
	}
	return service.Restart(ctx)
}
