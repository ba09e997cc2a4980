package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"slipway/internal/config"
)

// Backdate is how long before its making a certificate is valid, for the sake of slow clocks.
const Backdate = 5 * time.Minute

// The lives of a certificate and of a CA when no config says otherwise.
const (
	DefaultValidity   = config.DefaultCertificateValidity
	DefaultCAValidity = config.DefaultCAValidity
)

const leafKeyUsage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment

// Authority is a CA as it lies on disk.
type Authority struct {
	// Bundle is every certificate in the CA's file. The first one signs.
	Bundle []*x509.Certificate
	// Key is nil when the CA is external.
	Key crypto.Signer
}

// Cert is the certificate that signs.
func (a Authority) Cert() *x509.Certificate { return a.Bundle[0] }

// External reports whether the CA's key is kept elsewhere.
func (a Authority) External() bool { return a.Key == nil }

// NewAuthority makes a self-signed CA.
func NewAuthority(commonName string, key crypto.Signer, now time.Time, validity time.Duration) (Authority, error) {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: commonName},
		DNSNames: []string{commonName},
		KeyUsage: leafKeyUsage | x509.KeyUsageCertSign,
		IsCA:     true,
	}
	cert, err := sign(template, template, key.Public(), key, now, validity)
	return Authority{Bundle: []*x509.Certificate{cert}, Key: key}, err
}

// Issue signs a certificate for a profile.
func (a Authority) Issue(p Profile, key crypto.PublicKey, now time.Time, validity time.Duration) (*x509.Certificate, error) {
	return sign(&x509.Certificate{
		Subject:     p.subject(),
		DNSNames:    p.DNSNames,
		IPAddresses: p.IPs,
		KeyUsage:    leafKeyUsage,
		ExtKeyUsage: p.Usages,
	}, a.Cert(), key, a.Key, now, validity)
}

func sign(template, issuer *x509.Certificate, key crypto.PublicKey, issuerKey crypto.Signer, now time.Time, validity time.Duration) (*x509.Certificate, error) {
	if issuerKey == nil {
		return nil, fmt.Errorf("the key of the CA %q is not on this node", issuer.Subject.CommonName)
	}
	serial, err := rand.Int(rand.Reader, big.NewInt(math.MaxInt64-1))
	if err != nil {
		return nil, err
	}
	template.SerialNumber = serial.Add(serial, big.NewInt(1))
	template.NotBefore, template.NotAfter = now.Add(-Backdate).UTC(), now.Add(validity).UTC()
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key, issuerKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Signed reports whether a chain, leaf first, comes from this CA. It ignores the clock.
func (a Authority) Signed(chain []*x509.Certificate) bool {
	for i, cert := range chain {
		if slices.ContainsFunc(a.Bundle, func(ca *x509.Certificate) bool { return issuedBy(cert, ca) }) {
			return true
		}
		if i+1 == len(chain) || !issuedBy(cert, chain[i+1]) {
			break
		}
	}
	return false
}

func issuedBy(cert, issuer *x509.Certificate) bool {
	return slices.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}

// NewRequest makes a new key and a signing request for an external CA, both in PEM form.
func NewRequest(p Profile, algorithm config.EncryptionAlgorithm) (request, keyPEM []byte, err error) {
	key, err := NewKey(algorithm)
	if err != nil {
		return nil, nil, err
	}
	if keyPEM, err = EncodeKey(key); err != nil {
		return nil, nil, err
	}
	request, err = certutil.MakeCSRFromTemplate(key, &x509.CertificateRequest{Subject: p.subject(), DNSNames: p.DNSNames, IPAddresses: p.IPs})
	return request, keyPEM, err
}

// EncodeCerts gives certificates in PEM form.
func EncodeCerts(certs ...*x509.Certificate) []byte {
	var data []byte
	for _, cert := range certs {
		data = append(data, pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: cert.Raw})...)
	}
	return data
}

// ParseCerts reads every certificate in PEM data. There is at least one.
func ParseCerts(data []byte) ([]*x509.Certificate, error) {
	if block, _ := pem.Decode(data); block == nil {
		return nil, errors.New("it holds no certificate in PEM form")
	}
	return certutil.ParseCertsPEM(data)
}

// TrustedBy reports whether a client with this bundle of CAs trusts the authority.
func (a Authority) TrustedBy(bundle []*x509.Certificate) bool {
	return Pinned(bundle, Pins(a.Bundle[:1])) || Authority{Bundle: bundle}.Signed(a.Bundle)
}

// Credentials makes a new key and a certificate for it, both in PEM form.
func (a Authority) Credentials(p Profile, algorithm config.EncryptionAlgorithm, now time.Time, validity time.Duration) (cert, key []byte, err error) {
	return withNewKey(algorithm, func(key crypto.PublicKey) (*x509.Certificate, error) { return a.Issue(p, key, now, validity) })
}

// Renew makes a new key, and a certificate with the subject, names and usages of an old one, both in PEM form.
func (a Authority) Renew(old *x509.Certificate, algorithm config.EncryptionAlgorithm, now time.Time, validity time.Duration) (cert, key []byte, err error) {
	return withNewKey(algorithm, func(key crypto.PublicKey) (*x509.Certificate, error) {
		return sign(&x509.Certificate{
			RawSubject:     old.RawSubject,
			DNSNames:       old.DNSNames,
			IPAddresses:    old.IPAddresses,
			URIs:           old.URIs,
			EmailAddresses: old.EmailAddresses,
			KeyUsage:       leafKeyUsage,
			ExtKeyUsage:    old.ExtKeyUsage,
		}, a.Cert(), key, a.Key, now, validity)
	})
}

// WithoutGroups returns a copy for Renew whose subject has no organizations, which Kubernetes reads as groups.
func WithoutGroups(old *x509.Certificate) (*x509.Certificate, error) {
	changed := *old
	changed.Subject.Organization = nil
	var err error
	changed.RawSubject, err = asn1.Marshal(changed.Subject.ToRDNSequence())
	return &changed, err
}

func withNewKey(algorithm config.EncryptionAlgorithm, certify func(crypto.PublicKey) (*x509.Certificate, error)) (certPEM, keyPEM []byte, err error) {
	key, err := NewKey(algorithm)
	if err != nil {
		return nil, nil, err
	}
	cert, err := certify(key.Public())
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err = EncodeKey(key)
	return EncodeCerts(cert), keyPEM, err
}

// Extend signs a self-signed CA again, for longer. Its subject and key stay, and so do its pin and
// the validity of all that it signed.
func (a Authority) Extend(now time.Time, validity time.Duration) (Authority, error) {
	old := a.Cert()
	if !issuedBy(old, old) {
		return Authority{}, fmt.Errorf("it was signed by %s, which must sign it again", old.Issuer)
	}
	template := *old
	template.ExtraExtensions = old.Extensions
	cert, err := sign(&template, &template, old.PublicKey, a.Key, now, validity)
	return Authority{Bundle: append([]*x509.Certificate{cert}, a.Bundle[1:]...), Key: a.Key}, err
}

// Refresh returns a PEM bundle with the CA's present certificate in place of earlier ones for the same key.
// A bundle that does not trust the CA gains it. An empty one, which stands for a file elsewhere, stays empty.
func (a Authority) Refresh(trusted []byte) []byte {
	bundle, _ := ParseCerts(trusted)
	same := func(cert *x509.Certificate) bool { return Pin(cert) == Pin(a.Cert()) }
	if len(trusted) == 0 || slices.ContainsFunc(bundle, a.Cert().Equal) || !slices.ContainsFunc(bundle, same) && a.TrustedBy(bundle) {
		return trusted
	}
	return EncodeCerts(append([]*x509.Certificate{a.Cert()}, slices.DeleteFunc(bundle, same)...)...)
}
