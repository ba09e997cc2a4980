package node

import (
	"cmp"
	"context"
	"crypto/x509"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

const (
	operationRenew = "renew"
	stepRenew      = "renew/certificates"
)

// Renewal is one run of `certs renew`.
type Renewal struct {
	Inventory
	Options Options
	// Only is the name of the one certificate to renew, or empty for all.
	Only string
	// Restart puts the new certificates to use, and rescues the kubelet's and the CAs if they have expired.
	Restart bool
	// ExtendCAs signs the CAs again even though they have not expired.
	ExtendCAs bool
	// Token lets a kubelet whose certificate has expired ask for a new one, where the CA's key is not at hand.
	Token string
}

// Run returns the names of the certificates that it renewed.
func (r Renewal) Run(ctx context.Context) (renewed []string, err error) {
	for field, period := range map[string]*metav1.Duration{
		"certificateValidityPeriod": r.Cluster.CertificateValidityPeriod, "caCertificateValidityPeriod": r.Cluster.CACertificateValidityPeriod,
	} {
		if period != nil && period.Duration <= 0 {
			return nil, finding.Errorf(config.Invalid, "%s is %s, so nothing renewed would be valid", field, period.Duration).
				Next("pass --config with a ClusterConfiguration that has a positive period")
		}
	}
	steps := []plan.Step{{Name: stepRenew, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return r.planFiles(v) }}}
	operation := "" // with no restart to owe, there is nothing to remember
	var store plan.Store
	if r.Restart {
		spec, err := r.localSpec(ctx)
		if err != nil {
			return nil, err
		}
		if !spec.ControlPlane { // a worker has none of these files
			steps[0].Plan = nil
		}
		operation, steps = operationRenew, append(steps, r.restartSteps(spec)...)
		store = kube.Store{Timeout: acceptPatience, Connect: connector(func() (*kube.Client, error) { return localClient(spec, layout.AdminConf) })}
	}
	ca, _ := pki.CertificateNamed(pki.ClusterCA)
	s, err := r.Options.open(r.Layout, operation, ca.CertPath(r.dir()))
	if err != nil {
		return nil, err
	}
	defer s.unlock()
	s.Store = store
	steps[0].Wait = func(_ context.Context, v plan.View) error {
		for _, renewable := range pki.Renewables(r.dir(), r.Layout.KubernetesDir()) {
			if v.Wrote(renewable.Path) {
				renewed = append(renewed, renewable.Name)
			}
		}
		return nil
	}
	err = s.run(ctx, steps)
	return renewed, err
}

// planFiles plans every file before any is written, so that a damaged one stops the run with nothing changed.
func (r Renewal) planFiles(v plan.View) ([]plan.Change, error) {
	extended, changes, err := r.planAuthorities(v)
	if err != nil {
		return nil, err
	}
	read := pki.ReadFile(v.ReadFile)
	candidates := r.Renewables()
	if r.Only != "" {
		candidates = slices.DeleteFunc(pki.Renewables(r.dir(), r.Layout.KubernetesDir()), func(c pki.Renewable) bool { return c.Name != r.Only })
	}
	for _, renewable := range candidates {
		old, err := read.Leaf(renewable)
		switch {
		case err != nil:
			return nil, err
		case old == nil && v.Exists(renewable.Path):
			v.Notef("%s holds no client certificate, and stays as it is", renewable.Name)
			continue
		case old == nil:
			v.Notef("MISSING! %s is not on this node", renewable.Name)
			continue
		}
		ca, known := extended[renewable.Signer]
		if !known {
			if ca, err = read.Authority(r.dir(), renewable.Signer); err != nil {
				return nil, err
			}
		}
		if ca.External() {
			v.Notef("%s stays as it is: the key of its CA, %s, is not on this node", renewable.Name, renewable.Signer)
			continue
		}
		renewed, err := r.planRenewable(v, renewable, ca, old)
		if err != nil {
			return nil, err
		}
		changes = append(changes, renewed...)
	}
	return changes, nil
}

// planAuthorities extends the CAs that have expired, or all that it can when asked to.
func (r Renewal) planAuthorities(v plan.View) (map[string]pki.Authority, []plan.Change, error) {
	extended, now := map[string]pki.Authority{}, time.Now()
	var changes []plan.Change
	for _, c := range r.authorities() {
		path := c.CertPath(r.dir())
		if !v.Exists(path) {
			continue
		}
		ca, err := pki.ReadFile(v.ReadFile).Authority(r.dir(), c.Name)
		if err != nil {
			continue // reported with the first certificate that needs it
		}
		expired := now.After(ca.Cert().NotAfter)
		switch {
		case !expired && (!r.ExtendCAs || ca.External()):
			continue
		case ca.External():
			v.Warn(finding.Warnf("CertificateExpiry", "the CA %s has expired, and its key is not on this node", path).
				Next("put its new certificate there: on a worker, the one from a control plane"))
			continue
		case !r.Restart:
			v.Warn(finding.Warnf("CertificateExpiry", "the CA %s has expired, so nothing that it signs is accepted", path).
				Next("run `%s certs renew all --restart`, which extends it", r.Options.Program))
			continue
		}
		if extended[c.Name], err = ca.Extend(now, periodOr(r.Cluster.CACertificateValidityPeriod, pki.DefaultCAValidity)); err != nil {
			return nil, nil, finding.Errorf(pki.Finding, "cannot extend the CA %s: %v", path, err).
				Next("put its new certificate there, and run `%s certs renew all --restart`", r.Options.Program)
		}
		changes = append(changes, certFile(path, pki.EncodeCerts(extended[c.Name].Bundle...), readersOfCA(c.Name)...))
	}
	return extended, changes, nil
}

func periodOr(period *metav1.Duration, fallback time.Duration) time.Duration {
	if period == nil {
		return fallback
	}
	return period.Duration
}

// renewed makes a new key and certificate. With no algorithm in the config, the key is of the old one's kind.
func (i Inventory) renewed(ca pki.Authority, old *x509.Certificate) (cert, key []byte, err error) {
	configured := (&config.Spec{Cluster: i.Cluster}).KeyAlgorithm()
	return ca.Renew(old, cmp.Or(configured, pki.AlgorithmOf(old.PublicKey), config.RSA2048), time.Now(),
		periodOr(i.Cluster.CertificateValidityPeriod, pki.DefaultValidity))
}

// planRenewable replaces a certificate and its key where they are kept. A run that stops between the
// two is mended by the next, which reads only the certificate.
func (i Inventory) planRenewable(v plan.View, r pki.Renewable, ca pki.Authority, old *x509.Certificate) ([]plan.Change, error) {
	cert, key, err := i.renewed(ca, old)
	if err != nil {
		return nil, err
	}
	if !r.InKubeconfig() {
		return []plan.Change{privateFile(r.KeyPath, key), certFile(r.Path, cert)}, nil
	}
	return editKubeconfig(v, r, ca, func(user *clientcmdapi.AuthInfo) []plan.Change { return storeCredentials(r, user, cert, key) })
}

// storeCredentials writes the files that a kubeconfig's user names, or else embeds the certificate and key.
func storeCredentials(r pki.Renewable, user *clientcmdapi.AuthInfo, cert, key []byte) []plan.Change {
	if user.ClientCertificate == "" || user.ClientKey == "" {
		user.ClientCertificate, user.ClientKey, user.ClientCertificateData, user.ClientKeyData = "", "", cert, key
		return nil
	}
	dir, owes := filepath.Dir(r.Path), owing(r.Reader)
	certPath, keyPath := clientcmdapi.ResolvePath(user.ClientCertificate, dir), clientcmdapi.ResolvePath(user.ClientKey, dir)
	if certPath == keyPath {
		return []plan.Change{privateFile(certPath, slices.Concat(cert, key), owes...)}
	}
	return []plan.Change{privateFile(keyPath, key, owes...), certFile(certPath, cert, owes...)}
}

// editKubeconfig changes the user of a kubeconfig that exists, and gives it the CA's newest certificate.
func editKubeconfig(v plan.View, r pki.Renewable, ca pki.Authority, edit func(*clientcmdapi.AuthInfo) []plan.Change) ([]plan.Change, error) {
	kubeconfig, err := pki.ReadFile(v.ReadFile).Kubeconfig(r.Path)
	if err != nil {
		return nil, err
	}
	before := kubeconfig.DeepCopy()
	cluster, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, err
	}
	cluster.CertificateAuthorityData = ca.Refresh(cluster.CertificateAuthorityData)
	changes := edit(user)
	if reflect.DeepEqual(before, kubeconfig) {
		return changes, nil
	}
	write, err := kubeconfigFile(r.Path, kubeconfig, r.Reader)
	return append(changes, write...), err
}
