package kubelet

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// RotatingCert is the file in which the kubelet keeps its client certificate and key.
func RotatingCert(spec *config.Spec) string {
	if dir, set := config.ArgValue(spec.Node.KubeletExtraArgs, "cert-dir"); set {
		return dir + "/kubelet-client-current.pem"
	}
	return spec.Layout.KubeletClientCert()
}

// PlanForgetIdentity removes the certificate that the kubelet got in our own unfinished run, when it is
// for another name or from another CA than the corrected config gives, or a power cut has emptied it or
// one of the files that go with it. The kubelet would go on using it.
func PlanForgetIdentity(v plan.View, spec *config.Spec, caPEM []byte, alsoRemove ...string) []plan.Change {
	if !v.Wrote(spec.Layout.KubeletFlags()) {
		return nil
	}
	files := slices.Concat(alsoRemove, []string{RotatingCert(spec)})
	if slices.ContainsFunc(files, func(file string) bool { return emptied(v, file) }) {
		return planForget(files...)
	}
	chain, chainErr := pki.ReadFile(v.ReadFile).Certs(RotatingCert(spec))
	bundle, bundleErr := pki.ParseCerts(caPEM)
	if chainErr != nil || len(chain) == 0 || bundleErr != nil ||
		chain[0].Subject.CommonName == pki.NodeClient(spec.Node.Name).CommonName && (pki.Authority{Bundle: bundle}).Signed(chain) {
		return nil
	}
	return planForget(files...)
}

// PlanCertRotation points kubelet.conf at the certificate that the kubelet renews, in place of the one
// inside it, which expires. The running kubelet already uses that file, so it needs no restart.
func PlanCertRotation(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	path, cert := spec.Layout.Kubeconfig(layout.KubeletConf), RotatingCert(spec)
	if !v.Exists(cert) {
		return nil, nil
	}
	content, err := v.ReadFile(path)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := clientcmd.Load(content)
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w", path, err)
	}
	_, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if user.ClientCertificate == cert && user.ClientKey == cert {
		return nil, nil
	}
	user.ClientCertificateData, user.ClientKeyData, user.ClientCertificate, user.ClientKey = nil, nil, cert, cert
	content, err = clientcmd.Write(*kubeconfig)
	return []plan.Change{PlanFlushCredentials(spec), plan.File{Path: path, Content: content, Mode: 0o600, Secret: true}}, err
}

// ServingCert is where a kubelet keeps the serving certificate that it has asked the cluster for.
func ServingCert(spec *config.Spec) string {
	return filepath.Join(filepath.Dir(RotatingCert(spec)), "kubelet-server-current.pem")
}
