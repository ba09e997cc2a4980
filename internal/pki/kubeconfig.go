package pki

import (
	"errors"
	"fmt"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/layout"
)

// NewKubeconfig gives a kubeconfig with one cluster, one user and one context.
func NewKubeconfig(clusterName string, cluster *clientcmdapi.Cluster, userName string, user *clientcmdapi.AuthInfo) *clientcmdapi.Config {
	context := userName + "@" + clusterName
	return &clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{clusterName: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{userName: user},
		Contexts:       map[string]*clientcmdapi.Context{context: {Cluster: clusterName, AuthInfo: userName}},
		CurrentContext: context,
	}
}

// Current returns the cluster and user of a kubeconfig's current context. A kubeconfig with no
// context and a single cluster, as in cluster-info, gives that cluster. The user is never nil.
func Current(config *clientcmdapi.Config) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	if config == nil {
		return nil, nil, errors.New("it does not exist")
	}
	context := config.Contexts[config.CurrentContext]
	if context == nil {
		if len(config.Clusters) == 1 {
			for _, cluster := range config.Clusters {
				return cluster, clientcmdapi.NewAuthInfo(), nil
			}
		}
		return nil, nil, errors.New("it has no current context, and not exactly one cluster")
	}
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	if cluster == nil {
		return nil, nil, fmt.Errorf("its current context names the cluster %q, which it does not hold", context.Cluster)
	}
	if user == nil {
		user = clientcmdapi.NewAuthInfo()
	}
	return cluster, user, nil
}

// KubeletCredential is the client certificate that kubelet.conf holds or names.
func KubeletCredential(l layout.Layout) Renewable {
	return Renewable{Name: layout.KubeletConf, Signer: ClusterCA, Reader: Kubelet, Path: l.Kubeconfig(layout.KubeletConf)}
}
