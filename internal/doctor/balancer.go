package doctor

import (
	"context"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/render"
)

func (n Node) balancerOnDisk() render.Balancer {
	manifest, _ := os.ReadFile(n.Spec.Layout.Manifest(layout.Balancer))
	return render.BalancerIn(manifest)
}

// balancer checks that the node's load balancer runs, and leads to the API servers that the cluster lists.
func (n Node) balancer(ctx context.Context) (finding.List, error) {
	own := n.balancerOnDisk()
	if own.Image == "" {
		return finding.List{finding.Errorf(diagnose.BalancerFinding, "this node has no load balancer, so its kube-proxy cannot reach the API").
			Next("run `%s balancer set`", n.Spec.Program)}, nil
	}
	if _, err := diagnose.Balancer(ctx, n.Spec.Node.CRISocket, n.Spec.Node.Name, own, time.Now()); err != nil {
		return finding.From(err), nil
	}
	if n.API == nil {
		return nil, errNoAPI
	}
	configMap, err := kube.Get[corev1.ConfigMap](ctx, n.API, kube.ConfigMaps.System().Named(layout.Balancer))
	if err != nil {
		return nil, err
	}
	stored, err := render.ParseStoredBackends(configMap.Data[render.BackendsKey])
	if err != nil || slices.Equal(stored, own.Backends) {
		return nil, err
	}
	return finding.List{finding.Warnf(diagnose.BalancerFinding, "this node's load balancer leads to %s, and the cluster lists %s", own.Backends, stored).
		Next("run `%s balancer set`", n.Spec.Program)}, nil
}
