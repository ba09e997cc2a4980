package objects

import (
	"context"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// PlanEtcdAt stores where the cluster's own etcd is after a restore or a recovery. With no endpoints, it is on the control planes.
func PlanEtcdAt(ctx context.Context, v plan.View, stored config.Stored, endpoints []string) ([]plan.Change, error) {
	spec, findings := config.StoredSpec(config.Facts{Offline: true}, stored, config.NodeRegistrationOptions{}, nil)
	if spec == nil {
		return nil, findings
	}
	spec = spec.WithEtcdAt(endpoints)
	settings, err := render.SlipwayConfig(spec)
	if err != nil {
		return nil, err
	}
	// The Settings' note comes first and goes last. Without it, an external etcd would look like someone else's.
	if spec.HostedEtcd() {
		return kube.Apply(ctx, v, settings[0], render.KubeadmConfig(spec)[0])
	}
	return kube.Apply(ctx, v, render.KubeadmConfig(spec)[0], settings[0])
}
