package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"path"
	"slices"
	"time"
)

// A bridge is a CA's key, certified by the CA that it replaced. The API server sends its bridges after its own certificate,
// so that a pod which read the old CA once still trusts it. No server trusts a bridge, so the old key lets no client in.

// BridgesPath holds a control plane's bridges, newest first.
func BridgesPath(dir string) string { return path.Join(dir, "ca-bridges.crt") }

// BridgeTo certifies this CA's successor.
func (a Authority) BridgeTo(next *x509.Certificate, now time.Time) (*x509.Certificate, error) {
	old := a.Cert()
	// The two CAs share a subject. OpenSSL then takes the bridge for a root, unless it names another key as its signer.
	signer := old.SubjectKeyId
	if len(signer) == 0 {
		sum := sha256.Sum256(old.RawSubjectPublicKeyInfo)
		signer = sum[:20]
	}
	template := &x509.Certificate{
		RawSubject:     next.RawSubject,
		SubjectKeyId:   next.SubjectKeyId,
		AuthorityKeyId: signer,
		KeyUsage:       x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:           true,
	}
	return sign(template, old, next.PublicKey, a.Key, now, old.NotAfter.Sub(now))
}

// BridgesOf picks the bridges that lead from a CA to the earlier ones, newest first. It leaves out any that have expired.
func BridgesOf(ca *x509.Certificate, candidates []*x509.Certificate, now time.Time) []*x509.Certificate {
	var bridges []*x509.Certificate
	leadsOn := func(cert *x509.Certificate) bool {
		if !cert.IsCA || now.After(cert.NotAfter) || issuedBy(cert, cert) || slices.Contains(bridges, cert) {
			return false
		}
		if len(bridges) == 0 {
			return Pin(cert) == Pin(ca) && !cert.Equal(ca)
		}
		return issuedBy(bridges[len(bridges)-1], cert)
	}
	for {
		next := slices.IndexFunc(candidates, leadsOn)
		if next < 0 {
			return bridges
		}
		bridges = append(bridges, candidates[next])
	}
}

// Bridges reads those of a control plane that belong to a CA.
func (read ReadFile) Bridges(dir string, ca *x509.Certificate) ([]*x509.Certificate, error) {
	kept, err := read.Certs(BridgesPath(dir))
	return BridgesOf(ca, kept, time.Now()), err
}

// Made is when a certificate of slipway's was signed.
func Made(cert *x509.Certificate) time.Time { return cert.NotBefore.Add(Backdate) }
