package staticpod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

// checkSameEtcd comes before an API server is sent to etcd at wholly new addresses. At another etcd it would serve another cluster, or an empty one.
func (r *Rollout) checkSameEtcd(ctx context.Context, v plan.View, component string) error {
	old := node.Manifest(v, r.Spec.Layout, layout.APIServer)
	next, differs, err := r.Pod(v, component)
	if err != nil || old == nil || !differs || r.Moving {
		return err
	}
	before, after := etcd.ServersOf(old), etcd.ServersOf(next)
	if slices.ContainsFunc(after, func(server string) bool { return slices.Contains(before, server) }) {
		return nil
	}
	err = wait.Until(ctx, etcdPatience, func(ctx context.Context) error { return sameEtcd(ctx, v, old, next) })
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf("EtcdData", "nothing shows that %s is the etcd that the API server uses now, so it was not sent there", strings.Join(after, ", ")).
		Quoting(err.Error()).Next("see `%s etcd members`; once the new members work, run the same command again", r.Spec.Program)
}

// sameEtcd needs a working voter at one of the new addresses, and a stranger at none.
func sameEtcd(ctx context.Context, v plan.View, old, next *corev1.Pod) error {
	present, presentErr := etcd.ForAPIServer(v.ReadFile, old)
	coming, comingErr := etcd.ForAPIServer(v.ReadFile, next)
	if err := errors.Join(presentErr, comingErr); err != nil {
		return err
	}
	health, err := present.Health(ctx)
	if err != nil {
		return err
	}
	var problems []error
	for _, server := range etcd.ServersOf(next) {
		there, err := coming.Identify(ctx, server) // a learner refuses this read
		if err != nil {
			problems = append(problems, err)
		} else if _, listed := health.Members().Named(there.Member.String()); !listed {
			return fmt.Errorf("%s: another etcd answers there", server)
		}
	}
	if len(problems) == len(etcd.ServersOf(next)) {
		return errors.Join(problems...)
	}
	return nil
}
