package task

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/op/apply"
	"slipway/internal/op/upgrade"
	"slipway/internal/plan"
)

// change is the fleet's file as this node is to apply it.
func (r Request) change(ctx context.Context, options node.Options) (*config.File, apply.Options, error) {
	chosen := apply.Options{Options: options, Ignored: r.Ignored, Edits: r.Edits, Preview: options.Report, Confirm: r.withinApproval}
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return nil, chosen, err
	}
	file := r.file()
	document := r.runningNode(file, local)
	if !r.KeepFiles {
		own, err := r.nodeFiles(file, &document, local.State.PatchesDir)
		if chosen.Files = &own; err != nil {
			return nil, chosen, err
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
	if !r.DryRun {
		chosen.Preview = func(plan.Event) {} // the operator has seen it
	}
	return file, chosen, nil
}

func (r Request) configure(ctx context.Context, options node.Options) (apply.Result, error) {
	file, chosen, err := r.change(ctx, options)
	if err != nil {
		return apply.Result{}, err
	}
	return apply.Run(ctx, file, chosen)
}

func (r Request) upgradeOptions(options node.Options) (upgrade.Options, error) {
	file := r.file()
	settings, findings := file.UpgradeConfig()
	on := func(choice *bool, otherwise bool) bool { return *cmp.Or(choice, &otherwise) }
	chosen, shared := settings.Apply, file.RoleDocument(r.Host.Role).Registration
	return upgrade.Options{
		Options: options, Version: r.Kubernetes, First: r.First, ComingTags: r.BundledTags, Trial: r.Trial, EtcdTag: r.EtcdTag,
		Etcd: on(chosen.EtcdUpgrade, true), RenewCertificates: on(chosen.CertificateRenewal, true), DiscardEdits: r.Edits == apply.DiscardEdits,
		Allowed: check.Allowed{
			Force: on(chosen.ForceUpgrade, false), Candidates: on(chosen.AllowRCUpgrades, false), Experimental: on(chosen.AllowExperimentalUpgrades, false),
		},
		IgnorePreflightErrors: slices.Concat(r.Ignored, shared.IgnorePreflightErrors, chosen.IgnorePreflightErrors),
		ImagePullPolicy:       cmp.Or(shared.ImagePullPolicy, chosen.ImagePullPolicy), ImagePullSerial: chosen.ImagePullSerial, Timeouts: *settings.Timeouts,
	}, findings.Err()
}

// upgrade runs only its checks in a dry run.
func (r Request) upgrade(ctx context.Context, options node.Options) error {
	if r.DryRun {
		options.Phase = "preflight"
	}
	chosen, err := r.upgradeOptions(options)
	if err == nil {
		_, err = upgrade.Run(ctx, chosen)
	}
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
