package addon

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/objects"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const kubeconfigKey = "kubeconfig.conf"

// KubeProxyServer is the address at which every kube-proxy dials the API. It is empty if the cluster has none, or does not show it.
func KubeProxyServer(ctx context.Context, client *kube.Client) (string, error) {
	text, err := node.StoredValue(ctx, client, render.KubeProxyName, kubeconfigKey, true)
	return serverIn(text), err
}

func serverIn(text string) string {
	kubeconfig, err := clientcmd.Load([]byte(text))
	if err != nil {
		return ""
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return ""
	}
	return cluster.Server
}

// PlanKubeProxyUpgrade is PlanKubeProxy that keeps an address which somebody chose: one on each node, or another name in the certificate.
func PlanKubeProxyUpgrade(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.Cluster.Proxy.Disabled {
		return nil, nil
	}
	rendered, err := render.KubeProxy(spec)
	if err != nil {
		return nil, err
	}
	live, err := kube.Read[corev1.ConfigMap](ctx, v, kube.ConfigMaps.System().Named(render.KubeProxyName))
	if err != nil {
		return nil, err
	}
	var server string
	if live != nil {
		server = serverIn(live.Data[kubeconfigKey])
	}
	chosen := config.LoopbackAddress(server).IsValid() || slices.Contains(spec.Cluster.APIServer.CertSANs, config.HostOf(server))
	for _, object := range rendered {
		settings, isSettings := object.(*corev1.ConfigMap)
		if !isSettings || !chosen {
			continue
		}
		settings.Data[kubeconfigKey] = objects.WithServer(settings.Data[kubeconfigKey], spec.ControlPlaneURL(), server)
		if _, generated := settings.Annotations[render.AnnotationConfigHash]; generated {
			settings.Annotations[render.AnnotationConfigHash] = render.ConfigHash(settings.Data)
		}
	}
	return kube.Apply(ctx, v, rendered...)
}
