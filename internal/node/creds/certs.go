// Package creds plans a node's keys, certificates and kubeconfigs, and tells their state.
package creds

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/keyutil"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/plan"
)

// issuer plans the files of a node's PKI folder, and its kubeconfigs.
type issuer struct {
	v    plan.View
	read pki.ReadFile
	spec *config.Spec
	dir  string
	// reissue lets it replace what differs from the spec, whoever made it. A CA is never replaced.
	reissue bool
}

func newIssuer(v plan.View, spec *config.Spec, reissue bool) issuer {
	return issuer{v: v, read: v.ReadFile, spec: spec, dir: spec.Cluster.CertificatesDir, reissue: reissue}
}

// PlanCertificate makes what a subphase of certs names, unless it is there. It replaces only
// what this unfinished operation wrote.
func PlanCertificate(v plan.View, spec *config.Spec, name string) ([]plan.Change, error) {
	return newIssuer(v, spec, false).certificate(name)
}

// ReissueCertificate is PlanCertificate that also replaces a certificate which differs from the spec.
func ReissueCertificate(v plan.View, spec *config.Spec, name string) ([]plan.Change, error) {
	return newIssuer(v, spec, true).certificate(name)
}

func (i issuer) mayReplace(path string) bool { return i.reissue || i.v.Wrote(path) }

func (i issuer) validity() time.Duration { return i.spec.Cluster.CertificateValidityPeriod.Duration }

func (i issuer) certificate(name string) ([]plan.Change, error) {
	if name == pki.ServiceAccountName {
		return i.serviceAccountKey()
	}
	c, known := pki.CertificateNamed(name)
	switch {
	case !known:
		return nil, fmt.Errorf("there is no certificate named %q", name)
	case c.ForEtcd() && i.spec.ExternalEtcd():
		return nil, nil
	case c.IsCA():
		return i.authority(c)
	}
	return i.leaf(c)
}

func (i issuer) authority(c pki.Certificate) ([]plan.Change, error) {
	certPath, keyPath := c.CertPath(i.dir), c.KeyPath(i.dir)
	if i.v.Exists(certPath) {
		ca, err := i.read.Authority(i.dir, c.Name)
		if err != nil {
			return nil, err
		}
		if err := pki.CheckDates(ca.Cert(), time.Now()); err != nil {
			return nil, finding.Errorf(pki.Finding, "the CA %s cannot be used: %v", certPath, err).
				Next("check this machine's clock; if it is right, supply a CA that is valid")
		}
		return nil, nil
	}
	if i.reissue || i.v.Exists(keyPath) && !i.v.Wrote(keyPath) {
		return nil, finding.Errorf(pki.Finding, "the certificate of %s is missing: there is no %s", c.Purpose, certPath).
			Next("put it back; only for a new cluster, move %s away to get a new CA", keyPath)
	}
	key, changes, err := i.keyAt(keyPath, false)
	if err != nil {
		return nil, err
	}
	ca, err := pki.NewAuthority(c.Profile(i.spec).CommonName, key, time.Now(), i.spec.Cluster.CACertificateValidityPeriod.Duration)
	if err != nil {
		return nil, err
	}
	return append(changes, CertFile(certPath, pki.EncodeCerts(ca.Cert()))), nil
}

func (i issuer) leaf(c pki.Certificate) ([]plan.Change, error) {
	certPath, keyPath, profile := c.CertPath(i.dir), c.KeyPath(i.dir), c.Profile(i.spec)
	ca, err := i.read.Authority(i.dir, c.Signer)
	if err != nil {
		return nil, err
	}
	chain, err := i.read.Certs(certPath)
	if err != nil {
		return nil, err
	}
	var owes []string
	switch {
	case chain == nil && ca.External():
		return nil, i.externalCAMustSign(certPath, c.Signer, "it is missing")
	case chain != nil:
		if keep, err := i.keepLeaf(c, ca, chain); keep || err != nil {
			return nil, err
		}
		if !ca.Signed(chain) {
			owes = owing(c.Reader)
		}
	}

	key, changes, err := i.keyAt(keyPath, i.mayReplace(keyPath))
	if err != nil {
		return nil, err
	}
	cert, err := ca.Issue(profile, key.Public(), time.Now(), i.validity())
	if err != nil {
		return nil, err
	}
	if hosts := profile.Hosts(); len(hosts) > 0 {
		i.v.Notef("%s is for %s", c.Name, strings.Join(hosts, ", "))
	}
	content, err := withBridges(i.v, i.dir, c.Name, ca, pki.EncodeCerts(cert))
	return append(changes, CertFile(certPath, content, owes...)), err
}

// keepLeaf judges a certificate that exists. It returns an error for one that can neither stay nor be replaced.
func (i issuer) keepLeaf(c pki.Certificate, ca pki.Authority, chain []*x509.Certificate) (bool, error) {
	certPath, keyPath, profile := c.CertPath(i.dir), c.KeyPath(i.dir), c.Profile(i.spec)
	key, err := i.read.Key(keyPath)
	if err != nil {
		return false, err
	}
	faults := leafFaults(ca, chain)
	if key == nil || !pki.Owns(key, chain[0].PublicKey) {
		faults = append(faults, "its key is not in "+keyPath)
	}
	lacks := profile.Lacks(chain[0])
	remedy := fmt.Sprintf("move it away and run `%s init phase certs %s` with the same config", i.spec.Program, c.Name)
	switch {
	case ca.External() && (len(faults) > 0 || len(lacks) > 0 && i.reissue):
		return false, i.externalCAMustSign(certPath, c.Signer, strings.Join(slices.Concat(faults, lacks), "; "))
	case ca.External():
		remedy = "have the external CA sign a new one"
	case i.mayReplace(certPath):
		outdatedKey := i.mayReplace(keyPath) && pki.AlgorithmOf(chain[0].PublicKey) != i.spec.KeyAlgorithm()
		return len(faults) == 0 && len(profile.Differences(chain[0])) == 0 && !outdatedKey, nil
	case len(faults) > 0:
		return false, finding.Errorf(pki.Finding, "%s cannot be used: %s", certPath, strings.Join(faults, "; ")).
			Next("to have a new one made, move it away and run the same command again")
	}
	if len(lacks) > 0 {
		i.v.Warn(finding.Warnf(pki.Finding, "%s is kept, but %s", certPath, strings.Join(lacks, "; ")).Next("%s", remedy))
	}
	return true, nil
}

// leafFaults says why nobody who trusts the CA would accept a certificate.
func leafFaults(ca pki.Authority, chain []*x509.Certificate) []string {
	var faults []string
	if !ca.Signed(chain) {
		faults = append(faults, fmt.Sprintf("it was not signed by this node's CA %q", ca.Cert().Subject.CommonName))
	}
	if err := pki.CheckDates(chain[0], time.Now()); err != nil {
		faults = append(faults, err.Error())
	}
	return faults
}

func (i issuer) externalCAMustSign(path, signer, why string) error {
	ca, _ := pki.CertificateNamed(signer)
	return finding.Errorf("ExternalCA", "%s must come from the external CA: %s", path, why).
		Next("have the CA sign it (`%s certs generate-csr` makes the requests), or supply %s", i.spec.Program, ca.KeyPath(i.dir))
}

// keyAt returns the key in a file, or a new one and the change that writes it. With replace,
// a key of another algorithm than the spec's gives way too.
func (i issuer) keyAt(path string, replace bool) (crypto.Signer, []plan.Change, error) {
	key, err := i.read.Key(path)
	if err != nil || key != nil && (!replace || pki.AlgorithmOf(key.Public()) == i.spec.KeyAlgorithm()) {
		return key, nil, err
	}
	if key, err = pki.NewKey(i.spec.KeyAlgorithm()); err != nil {
		return nil, nil, err
	}
	content, err := pki.EncodeKey(key)
	return key, []plan.Change{PrivateFile(path, content)}, err
}

func (i issuer) serviceAccountKey() ([]plan.Change, error) {
	keyPath, publicPath := pki.ServiceAccountPaths(i.dir)
	if !i.v.Exists(keyPath) && (i.reissue || i.v.Exists(publicPath) && !i.v.Wrote(publicPath)) {
		return nil, finding.Errorf(pki.Finding, "the key that signs service-account tokens is missing: there is no %s", keyPath).
			Next("put it back; only for a new cluster, move %s away to get a new pair", publicPath)
	}
	key, changes, err := i.keyAt(keyPath, false)
	if err != nil {
		return nil, err
	}
	if i.v.Exists(publicPath) {
		content, err := i.v.ReadFile(publicPath)
		if err != nil {
			return nil, err
		}
		// During a rotation the file holds several keys.
		accepted, _ := keyutil.ParsePublicKeysPEM(content)
		if slices.ContainsFunc(accepted, func(public any) bool { return pki.Owns(key, public) }) {
			return changes, nil
		}
		if !i.v.Wrote(publicPath) {
			i.v.Warn(finding.Warnf(pki.Finding, "%s does not hold the public half of %s, so new service-account tokens may be refused", publicPath, keyPath).
				Next("put the matching pair there"))
			return changes, nil
		}
	}
	public, err := pki.EncodePublicKey(key.Public())
	return append(changes, PrivateFile(publicPath, public)), err
}

// CertFile writes a certificate.
func CertFile(path string, content []byte, owes ...string) plan.File {
	return plan.File{Path: path, Content: content, Mode: keptMode(path, pki.CertMode), Owes: owes}
}

// PrivateFile writes a file that holds a key.
func PrivateFile(path string, content []byte, owes ...string) plan.File {
	return plan.File{Path: path, Content: content, Mode: keptMode(path, pki.KeyMode) &^ 0o007, Secret: true, Owes: owes}
}

// keptMode is the mode of the file that is being replaced: an operator may have hardened it, or shared it with a group.
func keptMode(path string, fresh fs.FileMode) fs.FileMode {
	if info, err := os.Stat(path); err == nil && runtime.GOOS != "windows" {
		return info.Mode().Perm()
	}
	return fresh
}
