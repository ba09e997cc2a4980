package creds

import (
	"context"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// GenerateRequests writes a key and a signing request for each certificate and kubeconfig, for an
// external CA to sign. It writes nothing if that would replace a file.
func GenerateRequests(ctx context.Context, spec *config.Spec, kubeconfigDir string, report func(plan.Event)) error {
	return (&plan.Runner{Report: report}).Run(ctx, []plan.Step{{Name: "generate-csr", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		return PlanRequests(v, spec, kubeconfigDir)
	}}})
}

// PlanRequests is the plan of GenerateRequests.
func PlanRequests(v plan.View, spec *config.Spec, kubeconfigDir string) ([]plan.Change, error) {
	var changes []plan.Change
	var taken []string
	// request plans a signing request, and the file that keeps its key in the form that wrap gives.
	request := func(profile pki.Profile, keyPath, requestPath string, wrap func(key []byte) ([]byte, error)) error {
		for _, path := range []string{keyPath, requestPath} {
			if v.Exists(path) {
				taken = append(taken, path)
			}
		}
		if taken != nil {
			return nil
		}
		csr, key, err := pki.NewRequest(profile, spec.KeyAlgorithm())
		if err == nil {
			key, err = wrap(key)
		}
		changes = append(changes, PrivateFile(keyPath, key), PrivateFile(requestPath, csr))
		return err
	}
	dir := spec.Cluster.CertificatesDir
	for _, c := range pki.Certificates() {
		if c.IsCA() {
			continue
		}
		if err := request(c.Profile(spec), c.KeyPath(dir), filepath.Join(dir, c.Base+".csr"), func(key []byte) ([]byte, error) { return key, nil }); err != nil {
			return nil, err
		}
	}
	for _, k := range pki.Kubeconfigs() {
		path, profile, server := filepath.Join(kubeconfigDir, k.File), k.Profile(spec), k.Server(spec)
		if k.Reader == pki.Kubelet { // as kubeadm has it here, whatever the gates
			server = spec.ControlPlaneURL()
		}
		if err := request(profile, path, path+".csr", func(key []byte) ([]byte, error) {
			return clientcmd.Write(*pki.NewKubeconfig(spec.Cluster.ClusterName, &clientcmdapi.Cluster{Server: server},
				profile.CommonName, &clientcmdapi.AuthInfo{ClientKeyData: key}))
		}); err != nil {
			return nil, err
		}
	}
	if taken != nil {
		return nil, finding.Errorf(pki.Finding, "these files exist, and a key is never overwritten: %s", strings.Join(taken, ", ")).
			Next("name empty folders with --cert-dir and --kubeconfig-dir")
	}
	return changes, nil
}
