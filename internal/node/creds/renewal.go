package creds

import (
	"cmp"
	"crypto/x509"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// PeriodOr is a period that the config may leave open.
func PeriodOr(period *metav1.Duration, fallback time.Duration) time.Duration {
	if period == nil {
		return fallback
	}
	return period.Duration
}

// Renewed makes a new key and certificate. With no algorithm in the config, the key is of the old one's kind.
func (i Inventory) Renewed(ca pki.Authority, old *x509.Certificate) (cert, key []byte, err error) {
	configured := (&config.Spec{Cluster: i.Cluster}).KeyAlgorithm()
	return ca.Renew(old, cmp.Or(configured, pki.AlgorithmOf(old.PublicKey), config.RSA2048), time.Now(),
		PeriodOr(i.Cluster.CertificateValidityPeriod, pki.DefaultValidity))
}

// PlanRenewable replaces a certificate and its key where they are kept. A run that stops between the
// two is mended by the next, which reads only the certificate.
func (i Inventory) PlanRenewable(v plan.View, r pki.Renewable, ca pki.Authority, old *x509.Certificate) ([]plan.Change, error) {
	cert, key, err := i.Renewed(ca, old)
	if err != nil {
		return nil, err
	}
	if !r.InKubeconfig() {
		return PlanPair(v, i.Dir(), r, ca, cert, key)
	}
	return EditKubeconfig(v, r, ca, func(user *clientcmdapi.AuthInfo) []plan.Change { return StoreCredentials(r, user, cert, key) })
}

// PlanPair writes a certificate that has a file of its own, and its key.
func PlanPair(v plan.View, dir string, r pki.Renewable, ca pki.Authority, cert, key []byte) ([]plan.Change, error) {
	content, err := withBridges(v, dir, r.Name, ca, cert)
	return []plan.Change{PrivateFile(r.KeyPath, key), CertFile(r.Path, content)}, err
}

// StoreCredentials writes the files that a kubeconfig's user names, or else embeds the certificate and key.
func StoreCredentials(r pki.Renewable, user *clientcmdapi.AuthInfo, cert, key []byte) []plan.Change {
	if user.ClientCertificate == "" || user.ClientKey == "" {
		user.ClientCertificate, user.ClientKey, user.ClientCertificateData, user.ClientKeyData = "", "", cert, key
		return nil
	}
	dir, owes := filepath.Dir(r.Path), owing(r.Reader)
	certPath, keyPath := clientcmdapi.ResolvePath(user.ClientCertificate, dir), clientcmdapi.ResolvePath(user.ClientKey, dir)
	if certPath == keyPath {
		return []plan.Change{PrivateFile(certPath, slices.Concat(cert, key), owes...)}
	}
	return []plan.Change{PrivateFile(keyPath, key, owes...), CertFile(certPath, cert, owes...)}
}

// EditKubeconfig changes the user of a kubeconfig that exists, and gives it the CA's newest certificate.
func EditKubeconfig(v plan.View, r pki.Renewable, ca pki.Authority, edit func(*clientcmdapi.AuthInfo) []plan.Change) ([]plan.Change, error) {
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
	write, err := KubeconfigFile(r.Path, kubeconfig, r.Reader)
	return append(changes, write...), err
}
