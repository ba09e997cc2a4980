package pki

import (
	"crypto/x509"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
)

// Renewable is a certificate that `certs renew` knows: a file of its own, or the one in a kubeconfig.
type Renewable struct {
	Name, Purpose string
	// Signer is the name of its CA.
	Signer string
	// Reader is the component that uses it, if any.
	Reader string
	// Path is the certificate's file, or the kubeconfig.
	Path string
	// KeyPath is empty for a kubeconfig.
	KeyPath string
}

// InKubeconfig reports whether Path is a kubeconfig.
func (r Renewable) InKubeconfig() bool { return r.KeyPath == "" }

// Renewables lists them by name. The kubelet renews its own, so kubelet.conf is not among them.
func Renewables(pkiDir, kubeconfigDir string) []Renewable {
	var all []Renewable
	for _, c := range Certificates() {
		if !c.IsCA() {
			all = append(all, Renewable{c.Name, c.Purpose, c.Signer, c.Reader, c.CertPath(pkiDir), c.KeyPath(pkiDir)})
		}
	}
	for _, k := range Kubeconfigs() {
		if k.Reader != Kubelet {
			all = append(all, Renewable{k.File, "the certificate in " + k.Purpose, ClusterCA, k.Reader, filepath.Join(kubeconfigDir, k.File), ""})
		}
	}
	slices.SortFunc(all, func(a, b Renewable) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Leaf returns the certificate as it is now. It is nil when the file does not exist, and for a
// kubeconfig whose user has no certificate.
func (read ReadFile) Leaf(r Renewable) (*x509.Certificate, error) {
	chain, err := read.chain(r)
	if err != nil || chain == nil {
		return nil, err
	}
	return chain[0], nil
}

func (read ReadFile) chain(r Renewable) ([]*x509.Certificate, error) {
	if !r.InKubeconfig() {
		return read.Certs(r.Path)
	}
	kubeconfig, err := read.Kubeconfig(r.Path)
	if err != nil || kubeconfig == nil {
		return nil, err
	}
	_, user, err := Current(kubeconfig)
	var chain []*x509.Certificate
	if err == nil {
		chain, err = read.ClientCerts(filepath.Dir(r.Path), user)
	}
	if err != nil {
		return nil, finding.Errorf(Finding, "cannot read the client certificate of %s", r.Path).Quoting(err.Error()).
			Next("mend the file, or move it away")
	}
	return chain, nil
}

// ExpiryNotice is how long before a certificate expires commands begin to warn.
const ExpiryNotice = 30 * 24 * time.Hour

// Due reports whether less than a third of a certificate's life is left.
func Due(cert *x509.Certificate, now time.Time) bool {
	return cert.NotAfter.Sub(now) < Life(cert)/3
}

// RotationOverdue reports whether a kubelet should have replaced its certificate by now. It does so
// when between 70% and 90% of the life has passed.
func RotationOverdue(cert *x509.Certificate, now time.Time) bool {
	return cert.NotAfter.Sub(now) < Life(cert)/10
}

// Life is the whole time for which a certificate is valid.
func Life(cert *x509.Certificate) time.Duration { return cert.NotAfter.Sub(cert.NotBefore) }
