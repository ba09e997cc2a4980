package upgrade

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/objects"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Trial is a move of an upgrade that can be taken back.
type Trial string

// The moves.
const (
	Begin    Trial = "begin"
	Revert   Trial = "revert"
	Finalize Trial = "finalize"
)

// underTrial is what the rollout is to run: the target itself, unless a trial begins, goes on or is taken back.
func (u *run) underTrial(local node.Local) (next *config.Spec, err error) {
	next = u.target
	if u.Trial == Begin || u.Trial == Revert {
		if next, err = u.specUnder(local, u.stored); err != nil {
			return nil, err
		}
		if next.Settings.Trial = nil; u.Trial == Begin {
			next.Settings.Trial = &config.Trial{KubernetesVersion: u.target.Release.Kubernetes()}
		}
	}
	var leavesTrial bool
	if server := u.server(); server != nil {
		leavesTrial = render.Emulated(server) == next.Release.Kubernetes()
	}
	u.holdsBack = next.ControlPlane && (next.Settings.Trial != nil || u.Trial == Revert || leavesTrial)
	// A later patch of etcd closes no way back, and the end of a trial may need one.
	if u.holdsBack && u.EtcdTag == "" {
		u.Etcd = false
	}
	return next, nil
}

func (u *run) server() *corev1.Pod {
	return node.Manifest(plan.Disk(), u.current.Layout, layout.APIServer)
}

// refuseTrial keeps a trial from ending unasked, and old programs from data that only the new ones can read. No flag lifts it.
func (u *run) refuseTrial(survey check.Survey) finding.List {
	refuse := func(remedy, format string, args ...any) finding.List {
		return finding.List{finding.Errorf(config.TrialFinding, format, args...).Next("%s", remedy)}
	}
	stored, from, to := u.current.Settings.Trial, u.current.Release.Kubernetes(), u.target.Release.Kubernetes()
	finalize := "finish with `" + u.Program + " upgrade finalize`; the way back from there is a restore"
	acting := slices.Collect(maps.Values(survey.Versions[layout.APIServer]))
	if server := u.server(); server != nil {
		acting = append(acting, render.ActsAs(server))
	}
	ahead := slices.IndexFunc(acting, func(version string) bool { return release.MinorsBetween(from, version) > 0 })
	switch _, own := config.ArgValue(u.current.Cluster.APIServer.ExtraArgs, render.EmulationFlag); {
	case u.holdsBack && stored != nil && stored.Finalizing:
		return refuse(finalize, "the trial of %s is being finalized", stored.KubernetesVersion)
	case u.holdsBack && ahead >= 0:
		return refuse("finish that upgrade; the way back from there is a restore", "an API server already runs %s, and not on trial", acting[ahead])
	case u.Trial == Begin && release.MinorsBetween(from, to) != 1:
		return refuse("leave --reversible out for a patch release, which `upgrade apply "+from+"` takes back", "only the minor after %s can be tried, and %s is not of it", from, to)
	case u.Trial == Begin && own:
		return refuse("remove it first, or leave --reversible out", "the cluster's config has a --%s of its own", render.EmulationFlag)
	case u.Trial == "" && u.First && stored != nil:
		return refuse("end it with `"+u.Program+" upgrade finalize` or `"+u.Program+" upgrade revert`", "the cluster is trying %s", stored.KubernetesVersion)
	case (u.Trial == Revert || u.Trial == Finalize) && stored == nil && !u.midway && (u.server() == nil || render.Emulated(u.server()) == ""):
		return refuse("`"+u.Program+" upgrade apply VERSION --reversible` begins one", "this node runs %s, and there is no trial", from)
	}
	return nil
}

// planFinalizing closes the way back for every control plane, before this one may store what the old programs cannot read.
func (u *run) planFinalizing(ctx context.Context, v plan.View) ([]plan.Change, error) {
	trial := u.current.Settings.Trial
	if u.Trial != Finalize || trial == nil || slices.ContainsFunc(node.RenderedFiles(u.current.Layout), v.Wrote) {
		return nil, nil
	}
	return u.planSettings(ctx, v, u.current.Settings.KubeadmVersion, &config.Trial{KubernetesVersion: trial.KubernetesVersion, Finalizing: true})
}

func (u *run) planTrialRecord(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if u.Trial == "" {
		return nil, nil
	}
	return u.planSettings(ctx, v, u.current.Settings.KubeadmVersion, u.rollout.Spec.Settings.Trial)
}

// planSettings changes the two of slipway's stored Settings that an upgrade decides.
func (u *run) planSettings(ctx context.Context, v plan.View, kubeadmVersion string, trial *config.Trial) ([]plan.Change, error) {
	// This node may have opted out of settings that hold for the others.
	shared, findings := config.StoredSpec(u.local.Facts, u.stored, u.current.Node, &u.current.Endpoint)
	if shared == nil {
		return nil, findings
	}
	shared.Settings.KubeadmVersion, shared.Settings.Trial = kubeadmVersion, trial
	return objects.PlanSettings(ctx, v, shared)
}

const stepTrial = "preflight/trial"

func (u *run) planTrialGuard(ctx context.Context, _ plan.View) (_ []plan.Change, err error) {
	survey := u.beforeRevert
	if u.holdsBack && !u.midway && u.Trial != Revert {
		if survey, err = check.TakeSurvey(ctx, u.client, u.current.Endpoint.BindPort); err != nil {
			return nil, err
		}
	}
	return nil, u.refuseTrial(survey).Err()
}
