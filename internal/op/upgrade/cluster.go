package upgrade

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/objects"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planStoredConfig moves the cluster's version on. slipway's settings change only when a trial or their kubeadm release is left behind.
func (u *run) planStoredConfig(ctx context.Context, v plan.View) ([]plan.Change, error) {
	next := u.rollout.Spec
	changes, err := kube.Apply(ctx, v, render.KubeadmConfig(next)...)
	if err != nil || next.Settings.KubeadmVersion == u.current.Settings.KubeadmVersion && u.Trial != Finalize {
		return changes, err
	}
	settings, err := u.planSettings(ctx, v, next.Settings.KubeadmVersion, nil)
	return append(changes, settings...), err
}

func (u *run) planStoredKubelet(ctx context.Context, v plan.View) ([]plan.Change, error) {
	spec := *u.rollout.Spec
	var err error
	if spec.KubeletProvided, err = userWritten(ctx, v, render.KubeletConfigName); err != nil {
		return nil, err
	}
	return objects.PlanRendered(ctx, v, &spec, render.KubeletConfigMap)
}

// userWritten reports a stored component config that must not be marked as generated: kubeadm would then drop its settings.
func userWritten(ctx context.Context, v plan.View, name string) (bool, error) {
	stored, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(name))
	return stored != nil && stored.Annotations[render.AnnotationConfigHash] != render.ConfigHash(stored.Data), err
}

// planBootstrapRights leaves cluster-info itself alone.
func planBootstrapRights(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	info, err := render.ClusterInfo(spec, nil)
	if err != nil {
		return nil, err
	}
	return kube.Apply(ctx, v, slices.Concat(render.BootstrapRBAC(spec), info[1:])...)
}

// addon holds an addon back until every API server runs the new version, so the last control plane upgrades it.
func (u *run) addon(name string, result *Result, planner node.Planner) plan.Planner {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		next := u.rollout.Spec
		if !next.ControlPlane {
			return nil, nil
		}
		var survey check.Survey
		if err := kube.Retry(ctx, next.APITimeout(), func(ctx context.Context) (err error) {
			survey, err = check.TakeSurvey(ctx, u.client, next.Endpoint.BindPort)
			return err
		}); err != nil {
			return nil, err
		}
		result.Behind = slices.DeleteFunc(survey.Behind(next.Release.Kubernetes()), func(node string) bool {
			return node == next.Node.Name && u.Runs(staticpod.Phase)
		})
		if len(result.Behind) > 0 {
			v.Notef("%s waits until these control planes are upgraded too: %s", name, strings.Join(result.Behind, ", "))
			return nil, nil
		}
		return planner(ctx, v, next)
	}
}

func planKubeProxyUpgrade(ctx context.Context, v plan.View, next *config.Spec) ([]plan.Change, error) {
	running, err := v.Object(ctx, string(kube.DaemonSets.System().Named(render.KubeProxyName)))
	if err != nil || running == nil { // the cluster does without it
		return nil, err
	}
	spec := *next
	if spec.KubeProxyProvided, err = userWritten(ctx, v, render.KubeProxyName); err != nil {
		return nil, err
	}
	return addon.PlanKubeProxyUpgrade(ctx, v, &spec)
}

func (u *run) planPodNetwork(result *Result) plan.Planner {
	if !u.rollout.Spec.RunsFlannel() {
		return nil
	}
	return u.addon("flannel", result, addon.PlanPodNetwork)
}
