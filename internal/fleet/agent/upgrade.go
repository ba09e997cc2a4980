package agent

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/op/apply"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
)

// Upgrade takes a control plane to a version, or writes a worker's files for it.
type Upgrade struct {
	Config
	Kubernetes string
	// BundledTags are those of the host's bundle, which is not installed yet when the plan is made.
	BundledTags release.BundledTags
	// First marks the control plane that also moves the cluster's stored config on.
	First bool
	// Trial and EtcdTag are as in upgrade.Options.
	Trial   upgrade.Trial
	EtcdTag string
	// EtcdPatchPlanned marks a look ahead from before the plan's steps for etcd's patch release.
	EtcdPatchPlanned bool
	// KeepsEtcd marks a move within a trial, which changes only the Kubernetes programs.
	KeepsEtcd bool
}

// Effects implements Change.
func (t Upgrade) Effects() Effects {
	if t.Trial == upgrade.Revert { // the API servers on trial may be the trouble
		return Effects{Command: condition.Revert, StopsAPIServer: true, Rescues: true}
	}
	return Effects{Command: condition.Upgrade, StopsMember: !t.KeepsEtcd, StopsAPIServer: true}
}

func (t Upgrade) carryOut(ctx context.Context, e env) error {
	options, err := t.options(e)
	if err != nil {
		return err
	}
	_, err = upgrade.Run(ctx, options)
	return err
}

func (t Upgrade) options(e env) (upgrade.Options, error) {
	file := t.file()
	settings, findings := file.UpgradeConfig()
	chosen := settings.Apply
	shared := file.RoleDocument(t.Host.Role).Registration
	isOn := func(choice *bool, otherwise bool) bool { return *cmp.Or(choice, &otherwise) }
	return upgrade.Options{
		Options:            e.Options,
		Version:            t.Kubernetes,
		First:              t.First,
		ComingTags:         t.BundledTags,
		Trial:              t.Trial,
		EtcdTag:            t.EtcdTag,
		OthersGetEtcdPatch: t.EtcdPatchPlanned,
		Etcd:               isOn(chosen.EtcdUpgrade, true) && !t.KeepsEtcd,
		RenewCertificates:  isOn(chosen.CertificateRenewal, true),
		DiscardEdits:       t.Edits == apply.DiscardEdits,
		Allowed: check.Allowed{
			Force:        isOn(chosen.ForceUpgrade, false),
			Candidates:   isOn(chosen.AllowRCUpgrades, false),
			Experimental: isOn(chosen.AllowExperimentalUpgrades, false),
		},
		IgnorePreflightErrors: slices.Concat(e.ignored, shared.IgnorePreflightErrors, chosen.IgnorePreflightErrors),
		ImagePullPolicy:       cmp.Or(shared.ImagePullPolicy, chosen.ImagePullPolicy),
		ImagePullSerial:       chosen.ImagePullSerial,
		Timeouts:              *settings.Timeouts,
	}, findings.Err()
}

// PreviewUpgrade runs only an upgrade's checks.
type PreviewUpgrade struct{ Upgrade Upgrade }

func (t PreviewUpgrade) answer(ctx context.Context, e env) (None, error) {
	e.Phase = node.Preflight
	return None{}, t.Upgrade.carryOut(ctx, e.dryRun())
}

// RehearseUpgrade tries an upgrade on a private copy of the control plane.
type RehearseUpgrade struct {
	Upgrade Upgrade
	// WithSettings gives the copy the file's settings too. They are not the stored ones until an apply has run.
	WithSettings bool
}

// Effects implements Change.
func (RehearseUpgrade) Effects() Effects { return Effects{Command: condition.Rehearse, Checks: true} }

func (t RehearseUpgrade) carryOut(ctx context.Context, e env) error {
	options, err := t.Upgrade.options(e)
	if err != nil {
		return err
	}
	if !t.WithSettings {
		_, err = upgrade.Rehearse(ctx, options, e.tellOfRehearsal)
		return err
	}
	file, applying, err := t.Upgrade.asApply(ctx, e)
	if err != nil {
		return err
	}
	proposal, err := apply.Propose(ctx, file, applying)
	if err != nil {
		return err
	}
	_, err = upgrade.RehearseAfter(ctx, options, proposal, e.tellOfRehearsal)
	return err
}

// LookAhead judges the node, with the file's settings, by a version that is several minors away.
// What is removed stays removed, so the last version stands for all on the way.
type LookAhead struct {
	Config
	Stored      config.Stored
	Kubernetes  string
	BundledTags release.BundledTags
}

func (t LookAhead) answer(ctx context.Context, e env) (None, error) {
	local, running, err := ownSpec(ctx, e, t.Stored)
	if err != nil {
		return None{}, err
	}
	file := t.file()
	document := t.runningNode(file, local)
	own, _ := running.OwnDocuments()
	file.Cluster = cmp.Or(file.Cluster, &own)
	file.Cluster.KubernetesVersion = t.Kubernetes
	running.Settings.KubeadmVersion = ""
	facts := running.Facts
	facts.BundledTags = t.BundledTags
	next, found := file.ChangeSpec(running, facts, document)
	if next == nil {
		return None{}, found
	}
	found = slices.Concat(found.With(finding.Error), check.UpgradeConfig(next), check.UpgradeHost(ctx, next))
	return None{}, e.judge(found.Ignoring(e.ignored))
}

// RestartKubelet has a kubelet run the version that is installed.
type RestartKubelet struct{}

// Effects implements Change. A new kubelet may make every static pod anew.
func (RestartKubelet) Effects() Effects {
	return Effects{Command: condition.Upgrade, StopsMember: true, StopsAPIServer: true, DisturbsPods: true, ReplacesPods: true}
}

func (RestartKubelet) carryOut(ctx context.Context, _ env) error {
	service, err := host.Kubelet()
	if err != nil {
		return err
	}
	return service.Restart(ctx)
}
