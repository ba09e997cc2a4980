package balancer

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/objects"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func backendsPath() kube.Path { return kube.ConfigMaps.System().Named(layout.Balancer) }

func parseStoredBackends(text string) (render.Backends, error) {
	if text == "" {
		return nil, nil
	}
	backends, err := render.ParseStoredBackends(text)
	if err != nil {
		return nil, finding.Errorf(diagnose.BalancerFinding, "%v", err).Next("write it anew with `slipway balancer set --store --backends IP:PORT,...` on a control plane")
	}
	return backends, nil
}

// StoredBackends is the cluster's list of its API servers. It is empty when there is none.
func StoredBackends(ctx context.Context, client *kube.Client) (render.Backends, error) {
	text, err := node.StoredValue(ctx, client, layout.Balancer, render.BackendsKey, true)
	if err != nil {
		return nil, err
	}
	return parseStoredBackends(text)
}

// ViewBackends is StoredBackends as a run has left it.
func ViewBackends(ctx context.Context, v plan.View) (render.Backends, error) {
	stored, err := kube.Read[corev1.ConfigMap](ctx, v, backendsPath())
	if err != nil || stored == nil {
		return nil, err
	}
	return parseStoredBackends(stored.Data[render.BackendsKey])
}

// PlanEdit changes the stored list, but never to an empty one. It reads the list once,
// so that control planes which join at the same moment do not drop each other.
func PlanEdit(ctx context.Context, v plan.View, edit func(render.Backends) render.Backends) ([]plan.Change, error) {
	var found bool
	var damage error
	changes, err := kube.Edit(ctx, v, backendsPath(), func(stored *corev1.ConfigMap) {
		var backends render.Backends
		found = true
		backends, damage = parseStoredBackends(stored.Data[render.BackendsKey])
		if backends = edit(backends); len(backends) > 0 {
			stored.Data = render.StoredBackends(backends)[0].(*corev1.ConfigMap).Data
		}
	})
	if err == nil && !found {
		first := edit(nil)
		if len(first) == 0 {
			return nil, nil
		}
		changes, err = kube.Add(render.StoredBackends(first)[0])
	}
	if err := cmp.Or(err, damage); err != nil {
		return nil, err
	}
	rights, err := kube.Apply(ctx, v, render.StoredBackends(nil)[1:]...)
	return append(changes, rights...), err
}

// PlanAnnounce moves cluster-info off an address that is not on the stored list.
func PlanAnnounce(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	backends, err := ViewBackends(ctx, v)
	if len(backends) == 0 {
		return nil, err
	}
	own := OwnBackend(spec)
	if !slices.Contains(backends, own) {
		own = backends[0]
	}
	return objects.PlanAnnounce(ctx, v, "https://"+own.String(), func(server string) bool { return !slices.Contains(backends, backendAt(server)) })
}

// PlanEnlist adds this control plane to the stored list.
func PlanEnlist(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !spec.Balanced() {
		return nil, nil
	}
	return PlanEdit(ctx, v, func(stored render.Backends) render.Backends { return stored.With(OwnBackend(spec)) })
}

// PlanDelist takes a control plane that is being reset off the stored list. That must not stop the reset.
func PlanDelist(v plan.View, spec *config.Spec, client *kube.Client) []plan.Change {
	if client == nil || !spec.Balanced() {
		return nil
	}
	return []plan.Change{plan.Action{Name: "take " + OwnBackend(spec).String() + " off the load balancers' stored list", Do: func(ctx context.Context) error {
		runner := &plan.Runner{Store: client.Store(node.ReadPatience)}
		err := runner.Run(ctx, plan.InOrder([]plan.Step{
			{Name: "list", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return PlanEdit(ctx, v, func(stored render.Backends) render.Backends { return stored.Without(OwnBackend(spec)) })
			}},
			{Name: "cluster-info", Plan: plan.With(spec, PlanAnnounce)},
		}))
		if err != nil && ctx.Err() == nil {
			v.Warn(finding.Warnf(diagnose.BalancerFinding, "this node stays on the stored list of API servers").Quoting(err.Error()).
				Next("run `%s balancer set --store --backends IP:PORT,...` on another control plane", spec.Program))
		}
		return ctx.Err()
	}}}
}
