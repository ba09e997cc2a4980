package doctor

import (
	"context"
	"slices"
	"time"

	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/node/balancer"
	"slipway/internal/plan"
)

// balancer checks that the node's load balancer runs, and leads to the API servers that the cluster lists.
func (n Node) balancer(ctx context.Context) (finding.List, error) {
	own := balancer.OnDisk(plan.Disk(), n.Spec.Layout)
	if own.Image == "" {
		return finding.List{finding.Errorf(diagnose.BalancerFinding, "this node has no load balancer, so its kube-proxy cannot reach the API").
			Next("run `%s balancer set`", n.Spec.Program)}, nil
	}
	if _, err := diagnose.Balancer(ctx, n.Spec, own, time.Now()); err != nil {
		return finding.From(err), nil
	}
	if own.Also.IsValid() && !n.Spec.Balanced() { // such a cluster stores no list
		return nil, nil
	}
	if n.API == nil {
		return nil, errNoAPI
	}
	stored, err := balancer.StoredBackends(ctx, n.API)
	if err != nil || slices.Equal(stored, own.Backends) {
		return nil, err
	}
	return finding.List{finding.Warnf(diagnose.BalancerFinding, "this node's load balancer leads to %s, and the cluster lists %s", own.Backends, stored).
		Next("run `%s balancer set`", n.Spec.Program)}, nil
}
