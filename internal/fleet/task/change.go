package task

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/op/apply"
	"slipway/internal/op/upgrade"
	"slipway/internal/plan"
)

func (r Request) configure(ctx context.Context, options node.Options) (apply.Result, error) {
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return apply.Result{}, err
	}
	file := r.file()
	document := r.runningNode(file, local)
	var set *files.Set
	if !r.KeepFiles {
		own, err := r.nodeFiles(file, &document, local.State.PatchesDir)
		if set = &own; err != nil {
			return apply.Result{}, err
		}
	}
	if r.Host.ControlPlane() {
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
	return apply.Run(ctx, file, apply.Options{
		Options: options, Ignored: r.Ignored, Edits: r.Edits, Files: set, Preview: preview, Confirm: r.withinApproval,
	})
}

// upgrade runs only its checks in a dry run.
func (r Request) upgrade(ctx context.Context, options node.Options) error {
	file := r.file()
	settings, findings := file.UpgradeConfig()
	if err := findings.Err(); err != nil {
		return err
	}
	on := func(choice *bool, otherwise bool) bool { return *cmp.Or(choice, &otherwise) }
	chosen, shared := settings.Apply, file.RoleDocument(r.Host.Role).Registration
	if r.DryRun {
		options.Phase = "preflight"
	}
	_, err := upgrade.Run(ctx, upgrade.Options{
		Options: options, Version: r.Kubernetes, First: r.First, ComingTags: r.BundledTags,
		Etcd: on(chosen.EtcdUpgrade, true), RenewCertificates: on(chosen.CertificateRenewal, true), DiscardEdits: r.Edits == apply.DiscardEdits,
		Allowed: check.Allowed{
			Force: on(chosen.ForceUpgrade, false), Candidates: on(chosen.AllowRCUpgrades, false), Experimental: on(chosen.AllowExperimentalUpgrades, false),
		},
		IgnorePreflightErrors: slices.Concat(r.Ignored, shared.IgnorePreflightErrors, chosen.IgnorePreflightErrors),
		ImagePullPolicy:       cmp.Or(shared.ImagePullPolicy, chosen.ImagePullPolicy), ImagePullSerial: chosen.ImagePullSerial, Timeouts: *settings.Timeouts,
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

// withinApproval refuses work that the operator has not seen. The host plans again, and it or the cluster may have changed meanwhile.
func (r Request) withinApproval(now apply.Result) error {
	if r.Approved == nil {
		return nil
	}
	var unseen []string
	for _, difference := range now.Differences {
		// These two exit whenever another control plane's restart costs them their lease.
		recovers := !strings.HasPrefix(difference.Change, "write ") &&
			slices.ContainsFunc(layout.APIClients(), func(component string) bool { return plan.Under(difference.Step, node.PodPhase(component)) })
		if !recovers && !slices.ContainsFunc(r.Approved.Differences, func(seen apply.Difference) bool { return seen.Step == difference.Step }) {
			unseen = append(unseen, difference.Change)
		}
	}
	if unseen == nil {
		return nil
	}
	return finding.Errorf("PlanOutdated", "the host needs changes that were not in the plan, so it was left as it is").Quoting(unseen...).
		Next("run the same command again, which shows a new plan")
}
