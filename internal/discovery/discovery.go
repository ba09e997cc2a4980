// Package discovery finds a cluster for a joining node, and proves that it is the right one.
package discovery

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
)

// The names inside bootstrap-kubelet.conf.
const (
	clusterName = "kubernetes"
	tokenUser   = "tls-bootstrap-token-user"
)

// Options adjusts Find.
type Options struct {
	// Program is the binary's name, for remedies.
	Program string
	// Timeout bounds the whole search. Zero means five minutes.
	Timeout time.Duration
	// Warn hears of each obstacle that lasts, once, while the search goes on. It may be nil.
	Warn func(finding.Finding)

	// patience is how long an obstacle may last before Warn hears of it.
	patience time.Duration
	// web fetches a discovery file. Nil trusts the machine's CAs.
	web http.RoundTripper
}

// Find returns the kubeconfig with which a kubelet bootstraps: the cluster's address and CA, and
// either the TLS bootstrap token or the credentials of the discovery file. It refers to no other
// file for its certificates.
func Find(ctx context.Context, source config.Discovery, options Options) (*clientcmdapi.Config, error) {
	search := newSearch(options)
	ctx, cancel := context.WithTimeoutCause(ctx, search.Timeout, errTimeout)
	defer cancel()

	switch {
	case source.File != nil:
		return search.fromFile(ctx, source.File.KubeConfigPath, source.TLSBootstrapToken)
	case source.BootstrapToken != nil:
		cluster, err := search.fromToken(ctx, *source.BootstrapToken)
		if err != nil {
			return nil, err
		}
		return withToken(cluster, cmp.Or(source.TLSBootstrapToken, source.BootstrapToken.Token)), nil
	}
	return nil, errors.New("discovery needs a bootstrap token or a file")
}

func withToken(cluster *clientcmdapi.Cluster, token string) *clientcmdapi.Config {
	return pki.NewKubeconfig(clusterName, cluster, tokenUser, &clientcmdapi.AuthInfo{Token: token})
}
