package discovery

import (
	"context"
	"strings"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
)

// fromToken trusts cluster-info once the token has signed it, a pin matches its CA, and a server
// with a certificate from that CA says the same. The token itself is never sent.
func (s *search) fromToken(ctx context.Context, source config.BootstrapTokenDiscovery) (*clientcmdapi.Cluster, error) {
	if len(source.CACertHashes) == 0 && !source.UnsafeSkipCAVerification {
		return nil, finding.Errorf("CACertHash", "token discovery needs the hash of the cluster's CA").
			Next("pass --discovery-token-ca-cert-hash, as `%s token create --print-join-command` prints it", s.Program)
	}
	server := "https://" + source.APIServerEndpoint
	signed, err := s.signedInfo(ctx, server, source.Token)
	if err != nil {
		return nil, err
	}
	cluster, bundle, err := announcedCluster(signed)
	if err != nil {
		return nil, finding.Errorf("ClusterInfo", "the kubeconfig in the cluster-info of %s is not usable", server).Quoting(err.Error()).
			Next("run `%s init phase bootstrap-token` on a control plane", s.Program)
	}
	if len(source.CACertHashes) == 0 {
		return cluster, nil
	}
	if !pki.Pinned(bundle, source.CACertHashes) {
		return nil, finding.Errorf("CACertHash", "the CA of %s has none of the given hashes", server).
			Quoting("its CA has "+strings.Join(pki.Pins(bundle), ", ")).
			Next("check the address, and take the hash from `%s token create --print-join-command` on a control plane, not from this message", s.Program)
	}

	verified, err := newInfoSource(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: cluster.CertificateAuthorityData}})
	if err != nil {
		return nil, err
	}
	defer verified.close()
	return cluster, s.persist(ctx, func(ctx context.Context) error {
		info, err := verified.read(ctx)
		if err != nil {
			return s.explain(server, err)
		}
		if info[bootstrapapi.KubeConfigKey] != signed {
			return finding.Errorf("ClusterInfo", "%s gave a different cluster-info once its certificate was checked", server).
				Next("run the same command again; if this repeats, something between here and the cluster is changing the traffic")
		}
		return nil
	})
}

// signedInfo waits until cluster-info carries the token's signature, and returns what was signed.
func (s *search) signedInfo(ctx context.Context, server, token string) (kubeconfig string, err error) {
	unverified, err := newInfoSource(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return "", err
	}
	defer unverified.close()
	id, secret, _ := strings.Cut(token, ".")
	err = s.persist(ctx, func(ctx context.Context) error {
		info, err := unverified.read(ctx)
		if err != nil {
			return s.explain(server, err)
		}
		kubeconfig = info[bootstrapapi.KubeConfigKey]
		signature := info[bootstrapapi.JWSSignatureKeyPrefix+id]
		if signature == "" {
			return obstacle{finding.Errorf("BootstrapToken", "the token %q is unknown to %s, or has expired", id, server).
				Next("run `%s token create --print-join-command` on a control plane; if `token list` shows this token "+
					"with the usage \"signing\", the controller manager is not running, or its --controllers leaves out bootstrapsigner", s.Program)}
		}
		if !jws.DetachedTokenIsValid(signature, kubeconfig, id, secret) {
			return finding.Errorf("BootstrapToken", "%s knows the token %q, but with another secret after the dot", server, id).
				Next("copy the token again from `%s token list` on a control plane", s.Program)
		}
		return nil
	})
	return kubeconfig, err
}
