package join

import (
	"context"
	"errors"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/member"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// withAdmin gives a planner admin.conf's client, read through the view because a dry run has it only in memory.
func (j *run) withAdmin(planner func(context.Context, plan.View, *config.Spec, *kube.Client) ([]plan.Change, error)) node.Planner {
	return func(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
		kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(spec.Layout.Kubeconfig(layout.AdminConf))
		if err != nil {
			return nil, err
		}
		client, err := j.throughFound(kube.FromKubeconfig(kubeconfig))
		if err != nil {
			return nil, err
		}
		return planner(ctx, v, spec, client)
	}
}

func (j *run) planEtcdCheck(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return j.withAdmin(func(ctx context.Context, v plan.View, spec *config.Spec, client *kube.Client) ([]plan.Change, error) {
		return nil, member.CheckJoin(ctx, v, spec, client)
	})(ctx, v, spec)
}

// joinsEtcd settles what selected cannot know before discovery: which phase name joins etcd in this cluster.
func (j *run) joinsEtcd(spec *config.Spec) bool {
	return j.Phase != "" || spec.Gate(release.ControlPlaneKubeletLocalMode) || j.Runs(phaseOlderEtcdJoin)
}

// joiningEtcd is a step that only a new member of the cluster's own etcd has.
func (j *run) joiningEtcd(planner func(context.Context, plan.View, *config.Spec, *kube.Client) ([]plan.Change, error)) plan.Planner {
	return j.onControlPlane(func(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
		if !j.joinsEtcd(spec) || spec.ExternalEtcd() {
			return nil, nil
		}
		return j.withAdmin(planner)(ctx, v, spec)
	})
}

// withLearner takes this node's new etcd member, if it has one, a step further.
func (j *run) withLearner(step member.LearnerStep) func(context.Context, plan.View) error {
	return func(ctx context.Context, v plan.View) error {
		if !j.controlPlane() {
			return nil
		}
		cluster, err := j.cluster(ctx, v)
		if err != nil || !j.joinsEtcd(cluster.spec) || cluster.spec.ExternalEtcd() {
			return err
		}
		client, err := j.api()
		if err != nil {
			return err
		}
		return j.waits().Watcher(v, cluster.spec).Guard(ctx, func(ctx context.Context) error { return member.WithLearner(ctx, v, cluster.spec, client, step) })
	}
}

// How long a failed or interrupted join may take to clear its learner.
const cleanupTimeout = 20 * time.Second

// leaveNoLearner runs after a failure: etcd allows one learner, so ours would block every other join.
func (j *run) leaveNoLearner(ctx context.Context) {
	if !j.controlPlane() || j.DryRun || j.found == nil || !j.selected(phaseEtcdJoin) || !j.node.View("").Wrote(j.facts.Layout.KubeletFlags()) && j.Phase == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	err := j.node.Run(ctx, []plan.Step{{Name: phaseEtcdJoin, Plan: j.onControlPlane(j.withAdmin(member.PlanDropLearner))}})
	if err != nil && !errors.Is(err, context.Canceled) {
		j.node.View(phaseEtcdJoin).Warn(finding.Warnf("EtcdLearner", "could not check that etcd holds no learner for this node").
			Quoting(err.Error()).Next("run the same command again, or see `slipway etcd members` on a control plane"))
	}
}
