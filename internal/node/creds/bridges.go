package creds

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// withBridges is the content of a certificate's file. The API server's has the CA's bridges after it.
func withBridges(v plan.View, dir, name string, ca pki.Authority, cert []byte) ([]byte, error) {
	if name != pki.APIServer {
		return cert, nil
	}
	bridges, err := pki.ReadFile(v.ReadFile).Bridges(dir, ca.Cert())
	return slices.Concat(cert, pki.EncodeCerts(bridges...)), err
}

// PlanBridges keeps these bridges, for the API server's next certificates.
func PlanBridges(dir string, bridges []*x509.Certificate) []plan.Change {
	if len(bridges) == 0 {
		return []plan.Change{plan.File{Path: pki.BridgesPath(dir), Remove: true}}
	}
	return []plan.Change{CertFile(pki.BridgesPath(dir), pki.EncodeCerts(bridges...))}
}

// PlanBridgesOfCluster gives a joining control plane the bridges that a running API server sends.
func PlanBridgesOfCluster(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) ([]plan.Change, error) {
	dir := spec.Cluster.CertificatesDir
	ca, err := pki.ReadFile(v.ReadFile).Authority(dir, pki.ClusterCA)
	if err != nil || ca.External() { // slipway rotates no CA whose key is elsewhere
		return nil, err
	}
	var chain []*x509.Certificate
	err = kube.Retry(ctx, spec.APITimeout(), func(ctx context.Context) (err error) {
		chain, err = api.ServerChain(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return PlanBridges(dir, pki.BridgesOf(ca.Cert(), chain, time.Now())), nil
}
