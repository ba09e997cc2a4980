package renew

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/creds"
	"slipway/internal/node/kubelet"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

// kubeletSteps leave alone a kubelet that rotates its certificate as it should.
func (r Renewal) kubeletSteps(spec *config.Spec, watcher diagnose.Watcher) []plan.Step {
	bootstrap := r.Layout.Kubeconfig(layout.BootstrapKubeletConf)
	return []plan.Step{{
		Name: "renew/kubelet-credentials",
		Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return r.planKubeletCredentials(v, spec) },
	}, {
		Name: "renew/kubelet",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return kubelet.PlanRestart(ctx, v, spec, false)
		},
		Wait: func(ctx context.Context, v plan.View) error {
			if err := watcher.Kubelet(ctx); err != nil || !v.Wrote(bootstrap) {
				return err
			}
			return r.waitForKubeletCert(ctx)
		},
	}, {
		Name: "renew/forget-token",
		Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			if !v.Wrote(bootstrap) {
				return nil, nil
			}
			return []plan.Change{plan.File{Path: bootstrap, Remove: true, Secret: true}}, nil
		},
	}}
}

func (r Renewal) planKubeletCredentials(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.EtcdHost { // its kubelet knows no API server
		return nil, nil
	}
	read, credential, now := pki.ReadFile(v.ReadFile), pki.KubeletCredential(r.Layout), time.Now()
	ca, err := read.Authority(r.Dir(), pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	if now.After(ca.Cert().NotAfter) {
		return nil, finding.Errorf("CertificateExpiry", "the CA in %s has expired, and its key is not on this node", r.Dir()).
			Next("replace ca.crt with the CA's new certificate (on a worker, from a control plane), and run the same command again")
	}
	cert, err := read.Leaf(credential)
	if err != nil || cert == nil {
		return nil, err
	}
	// A kubelet.conf that still holds its first certificate stops the kubelet when that expires, whatever it has rotated since.
	rotating := kubelet.RotatingCert(spec)
	rotated, _ := read.Certs(rotating)
	adopt := func(*clientcmdapi.AuthInfo) {}
	if rotated != nil && pki.RotationOverdue(cert, now) && rotated[0].Subject.CommonName == cert.Subject.CommonName {
		cert = rotated[0]
		adopt = func(user *clientcmdapi.AuthInfo) {
			*user = clientcmdapi.AuthInfo{ClientCertificate: rotating, ClientKey: rotating}
		}
	}

	var certPEM, keyPEM []byte
	var bootstrap []plan.Change
	switch {
	case !pki.RotationOverdue(cert, now):
	case !ca.External():
		certPEM, keyPEM, err = r.Renewed(ca, cert)
	case now.After(cert.NotAfter):
		bootstrap, err = r.planKubeletBootstrap(v, ca, cert)
	}
	if err != nil {
		return nil, err
	}
	changes, err := creds.EditKubeconfig(v, credential, ca, func(user *clientcmdapi.AuthInfo) []plan.Change {
		if adopt(user); certPEM == nil {
			return nil
		}
		return creds.StoreCredentials(credential, user, certPEM, keyPEM)
	})
	return append(changes, bootstrap...), err
}

// planKubeletBootstrap lets the kubelet ask for a certificate as it did when the node joined.
func (r Renewal) planKubeletBootstrap(v plan.View, ca pki.Authority, expired *x509.Certificate) ([]plan.Change, error) {
	if r.Token == "" {
		return nil, finding.Errorf("CertificateExpiry", "the kubelet's client certificate expired at %s, and the CA's key is not on this node",
			expired.NotAfter.Format(time.RFC3339)).
			Next("run `%s token create` on a working control plane, and then this command with --token", r.Options.Program)
	}
	path := r.Layout.Kubeconfig(layout.KubeletConf)
	kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(path)
	if err != nil {
		return nil, err
	}
	cluster, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, err
	}
	cluster.CertificateAuthorityData, *user = ca.Refresh(cluster.CertificateAuthorityData), clientcmdapi.AuthInfo{Token: r.Token}
	return creds.KubeconfigFile(filepath.Join(filepath.Dir(path), layout.BootstrapKubeletConf), kubeconfig, pki.Kubelet)
}

func (r Renewal) waitForKubeletCert(ctx context.Context) error {
	client, err := kube.FromFile(r.Layout.Kubeconfig(layout.BootstrapKubeletConf))
	if err == nil {
		err = kube.Retry(ctx, acceptPatience, client.Admits)
	}
	if err != nil {
		return finding.Errorf("BootstrapToken", "the API server cannot be used with the token").Quoting(err.Error()).
			Next("renew the control planes first, then make a new token there and pass it with --token")
	}
	err = wait.Until(ctx, acceptPatience, func(context.Context) error {
		cert, err := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(r.Layout))
		if err != nil || cert == nil {
			return cmp.Or(err, errors.New("kubelet.conf names no certificate"))
		}
		return pki.CheckDates(cert, time.Now())
	})
	if err != nil && ctx.Err() == nil {
		return finding.Errorf("TLSBootstrap", "the kubelet has not been given a new certificate").Quoting(err.Error()).
			Next("look at `kubectl get csr` on a control plane: the controller manager approves and signs the request")
	}
	return err
}
