// Package pki knows which certificates and kubeconfigs a control plane has, and makes,
// compares and renews them. It does no I/O.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"

	"k8s.io/client-go/util/keyutil"

	"slipway/internal/config"
)

// The modes of the files in a PKI folder. Only certificates are for everyone to read.
const (
	CertMode fs.FileMode = 0o644
	KeyMode  fs.FileMode = 0o600
)

// NewKey makes a private key.
func NewKey(algorithm config.EncryptionAlgorithm) (crypto.Signer, error) {
	switch algorithm {
	case config.RSA2048:
		return rsa.GenerateKey(rand.Reader, 2048)
	case config.RSA3072:
		return rsa.GenerateKey(rand.Reader, 3072)
	case config.RSA4096:
		return rsa.GenerateKey(rand.Reader, 4096)
	case config.ECDSAP256:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case config.ECDSAP384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	}
	return nil, fmt.Errorf("cannot make a key of the kind %q", algorithm)
}

// AlgorithmOf names a public key's algorithm, or returns "" when NewKey cannot make its like.
func AlgorithmOf(key crypto.PublicKey) config.EncryptionAlgorithm {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return map[int]config.EncryptionAlgorithm{2048: config.RSA2048, 3072: config.RSA3072, 4096: config.RSA4096}[key.N.BitLen()]
	case *ecdsa.PublicKey:
		return map[elliptic.Curve]config.EncryptionAlgorithm{elliptic.P256(): config.ECDSAP256, elliptic.P384(): config.ECDSAP384}[key.Curve]
	}
	return ""
}

// EncodeKey gives PKCS #1 PEM for an RSA key and SEC 1 PEM for an ECDSA key.
func EncodeKey(key crypto.Signer) ([]byte, error) { return keyutil.MarshalPrivateKeyToPEM(key) }

// ParseKey reads the first private key in PEM data.
func ParseKey(data []byte) (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM(data)
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, errors.New("it holds no unencrypted private key in PEM form")
	}
	return signer, nil
}

// EncodePublicKey gives the PKIX PEM form of sa.pub.
func EncodePublicKey(key crypto.PublicKey) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}), nil
}

// Owns reports whether a private key is the other half of a public one.
func Owns(key crypto.Signer, public crypto.PublicKey) bool {
	own, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && own.Equal(public)
}
