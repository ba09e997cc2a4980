package agent

import (
	"context"
	"encoding/json"
	"slices"

	"slipway/internal/bundle"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/install"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
)

// StagingDir is where a bundle's files wait for Install. It outlasts a failure, so that the next run need not send them again.
func StagingDir() string { return layout.Layout{}.StateDir() + "/bundle" }

// PreviewInstall says what Install would change. Of the bundle it needs only the manifest.
type PreviewInstall struct {
	install.Want
	Manifest json.RawMessage
}

func (t PreviewInstall) answer(ctx context.Context, e env) (install.Result, error) {
	return t.dryRun(ctx, e, nil)
}

// showPreparation reports only the changes to what the host has already. The rest is the same on every host.
func (t PreviewInstall) showPreparation(ctx context.Context, e env) (install.Result, error) {
	return t.dryRun(ctx, e, func(event plan.Event) {
		if event.Step == install.PrepareStep && event.Kind == plan.Changed {
			e.Report(event)
		}
	})
}

func (t PreviewInstall) dryRun(ctx context.Context, e env, report func(plan.Event)) (install.Result, error) {
	manifest, err := bundle.ParseManifest(t.Manifest, "the operator's bundle")
	if err != nil {
		return install.Result{}, err
	}
	return install.Run(ctx, &bundle.Bundle{Manifest: manifest}, install.Options{Want: t.Want, DryRun: true, Ignored: e.ignored, Report: report})
}

// CompareBundle says how a running node differs from its bundle, apart from the kubelet.
type CompareBundle struct{ PreviewInstall }

// BundleDifferences is CompareBundle's answer.
type BundleDifferences struct {
	// Runtime is zero unless slipway installed the runtime.
	Runtime install.RuntimeResult
	// Images have the names of the bundle's, and other content.
	Images []string
	// LacksProbeImage reports a node that was built from a bundle without it.
	LacksProbeImage bool
}

func (t CompareBundle) answer(ctx context.Context, e env) (BundleDifferences, error) {
	manifest, err := bundle.ParseManifest(t.Manifest, "the operator's bundle")
	if err != nil {
		return BundleDifferences{}, err
	}
	differences := BundleDifferences{Images: install.OtherImages(ctx, &bundle.Bundle{Manifest: manifest}, t.Want)}
	differences.LacksProbeImage = manifest.HasProbeImage() && install.CanAddImage(ctx, config.DefaultProbeImage)
	if !install.OwnsRuntime() {
		return differences, nil
	}
	planned, err := t.PreviewInstall.answer(ctx, e)
	differences.Runtime = planned.Runtime
	return differences, err
}

// Install puts parts of the bundle in StagingDir in place.
type Install struct {
	install.Want
	// KeepsRuntime says that the preview showed no restart of containerd. The host refuses if there would be one.
	KeepsRuntime bool
	// NoPods is for an etcd host whose member is still a service, which runs on. The host refuses if it has a pod of etcd.
	NoPods bool
}

func (t Install) has(part string) bool { return len(t.Parts) == 0 || slices.Contains(t.Parts, part) }

// Effects implements Change. Containers outlive a restart of the kubelet or the runtime, but not one that fails,
// and a new kubelet may make every static pod anew.
func (t Install) Effects() Effects {
	restarts := !t.NoPods && (t.has(install.Kubelet) || t.has(install.Runtime) && !t.KeepsRuntime)
	return Effects{Command: condition.Prepare, StopsMember: restarts, StopsAPIServer: restarts, DisturbsPods: restarts, ReplacesPods: restarts}
}

func (t Install) carryOut(ctx context.Context, e env) error {
	from, err := bundle.Load(StagingDir())
	if err != nil {
		return err
	}
	if l := host.Layout(); t.NoPods && (host.Exists(l.Manifest(layout.Etcd)) || host.Exists(l.Kubeconfig(layout.KubeletConf))) {
		return planOutdated("a new kubelet under pods that run")
	}
	if t.KeepsRuntime {
		planned, err := install.Run(ctx, from, install.Options{Want: t.Want, DryRun: true, Ignored: e.ignored})
		if err != nil {
			return err
		}
		if planned.Runtime.Restarts {
			return planOutdated("restart containerd")
		}
	}
	_, err = install.Run(ctx, from, install.Options{Want: t.Want, Ignored: e.ignored, Report: e.Report})
	return err
}

// Tidy is the bookkeeping after an apply: slipway goes on the PATH, and the node learns which cluster it is in.
type Tidy struct {
	// UID is the cluster's.
	UID string
}

// Effects implements Change.
func (Tidy) Effects() Effects { return Effects{Command: condition.Prepare} }

func (Tidy) chore() {}

func (t Tidy) carryOut(_ context.Context, e env) error {
	if install.OffPath() {
		if err := install.PutOnPath(); err != nil {
			e.view("tidy").Warn(finding.Warnf("", "slipway could not be put on the PATH").Quoting(err.Error()))
		}
	}
	return node.RememberUID(host.Layout(), t.UID)
}
