// Package addon plans CoreDNS and kube-proxy.
package addon

import (
	"context"
	"regexp"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node/objects"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// PlanCoreDNS keeps what operators tune: the number of replicas, and a Corefile that they edited.
func PlanCoreDNS(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Cluster.DNS.Disabled {
		return nil, nil
	}
	objects, err := render.CoreDNS(spec)
	if err != nil {
		return nil, err
	}
	deployment, err := kube.Read[appsv1.Deployment](ctx, v, kube.Deployments.System().Named(render.CoreDNSName))
	if err != nil {
		return nil, err
	}
	configMap, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.CoreDNSName))
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		switch wanted := object.(type) {
		case *appsv1.Deployment:
			if deployment != nil {
				wanted.Spec.Replicas = deployment.Spec.Replicas
			}
		case *corev1.ConfigMap:
			if configMap != nil && withoutDomain(configMap.Data[render.CoreDNSKey]) != withoutDomain(wanted.Data[render.CoreDNSKey]) {
				wanted.Data = configMap.Data
			}
		}
	}
	return kube.Apply(ctx, v, objects...)
}

// withoutDomain takes the one setting out of a Corefile that comes from the config.
func withoutDomain(corefile string) string {
	return regexp.MustCompile(`(kubernetes|disable success|disable denial) \S+`).ReplaceAllString(corefile, "$1")
}

// PlanKubeProxy installs kube-proxy, unless the config does without it.
func PlanKubeProxy(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Cluster.Proxy.Disabled {
		return nil, nil
	}
	return objects.PlanRendered(ctx, v, spec, render.KubeProxy)
}
