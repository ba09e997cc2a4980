package node

import (
	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/layout"
)

// Kubeconfig has the credentials with which a node of the cluster uses the API.
func Kubeconfig(l layout.Layout, controlPlane bool) string {
	if controlPlane {
		return l.Kubeconfig(layout.AdminConf)
	}
	return l.Kubeconfig(layout.KubeletConf)
}

// Connect dials a control plane's own API server, since a balancer in front of it may lead elsewhere or not know it yet.
// With no endpoint it dials the server in the kubeconfig.
func Connect(kubeconfig string, own *config.APIEndpoint) (*kube.Client, error) {
	client, err := kube.FromFile(kubeconfig)
	if err != nil || own == nil {
		return client, err
	}
	return client.At(own.URL()), nil
}
