package rotation

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/finding"
	"slipway/internal/pki"
)

// Obstacle says why a cluster has no such key to rotate, or is "".
func Obstacle(read pki.ReadFile, spec *config.Spec, subject Subject) string {
	dir := spec.Cluster.CertificatesDir
	switch {
	case subject == EtcdCA && spec.ForeignEtcd():
		return "etcd is external, and so is its CA"
	case subject == Encryption && !spec.Cluster.OwnsEncryption():
		return "slipway does not encrypt this cluster's Secrets; set secretsEncryption: true, and leave out any --" + config.EncryptionFlag + " of your own"
	case subject == Encryption:
		content, _ := read(config.EncryptionFile(dir)) // Begin reports it
		if settings, _ := encryption.Parse(content); slices.ContainsFunc(settings.Providers(), func(p encryption.Provider) bool { return p.KMS != nil }) {
			return "a KMS holds the key, and rotates it"
		}
	case subject != ServiceAccount:
		if ca, err := read.Authority(dir, string(subject)); err == nil && ca.External() {
			return "the CA's key is kept elsewhere"
		}
	}
	return ""
}

// Begin reads a control plane's keys, and makes their successors. toClear replaces the encryption key by none.
func Begin(read pki.ReadFile, spec *config.Spec, subjects []Subject, toClear bool) (Rotation, error) {
	r := Rotation{ID: time.Now().UTC().Format("20060102T150405Z"), Pairs: map[Subject]Pair{}}
	for _, subject := range subjects {
		var (
			pair Pair
			err  error
		)
		switch subject {
		case Encryption:
			pair, err = providerPair(read, spec, toClear)
		case ServiceAccount:
			pair, err = signingPair(read, spec)
		default:
			pair, err = authorityPair(read, spec, subject)
		}
		if err != nil {
			return r, err
		}
		r.Pairs[subject] = pair
	}
	return r, nil
}

func providerPair(read pki.ReadFile, spec *config.Spec, toClear bool) (Pair, error) {
	file := config.EncryptionFile(spec.Cluster.CertificatesDir)
	content, unread := read(file)
	settings, err := encryption.Parse(content)
	if err := cmp.Or(unread, err); err != nil {
		return Pair{}, fmt.Errorf("%s: %w", file, err)
	}
	next := encryption.NewKey()
	if toClear {
		next = encryption.Identity()
	}
	return Pair{Old: Key{Provider: &settings.Providers()[0]}, New: Key{Provider: &next}}, nil
}

func successorOf(old crypto.Signer, spec *config.Spec) (crypto.Signer, error) {
	return pki.NewKey(cmp.Or(spec.KeyAlgorithm(), pki.AlgorithmOf(old.Public()), config.RSA2048))
}

func signingPair(read pki.ReadFile, spec *config.Spec) (pair Pair, err error) {
	file, _ := pki.ServiceAccountPaths(spec.Cluster.CertificatesDir)
	old, err := read.Key(file)
	if err != nil || old == nil {
		return pair, cmp.Or[error](err, finding.Errorf(Finding, "there is no %s", file).Next("a key that is kept elsewhere is rotated there"))
	}
	next, err := successorOf(old, spec)
	if err != nil {
		return pair, err
	}
	for key, into := range map[crypto.Signer]*Key{old: &pair.Old, next: &pair.New} {
		if into.Public, err = pki.EncodePublicKey(key.Public()); err != nil {
			return pair, err
		}
		if into.Private, err = pki.EncodeKey(key); err != nil {
			return pair, err
		}
	}
	return pair, nil
}

func authorityPair(read pki.ReadFile, spec *config.Spec, subject Subject) (pair Pair, err error) {
	old, err := read.Authority(spec.Cluster.CertificatesDir, string(subject))
	if err != nil {
		return pair, err
	}
	key, err := successorOf(old.Key, spec)
	if err != nil {
		return pair, err
	}
	next, err := pki.NewAuthority(old.Cert().Subject.CommonName, key, time.Now(), spec.Cluster.CACertificateValidityPeriod.Duration)
	if err != nil {
		return pair, err
	}
	pair.Old.Public, pair.New.Public = pki.EncodeCerts(old.Cert()), pki.EncodeCerts(next.Cert())
	if pair.Old.Private, err = pki.EncodeKey(old.Key); err == nil {
		pair.New.Private, err = pki.EncodeKey(key)
	}
	return pair, err
}

// Bundle is a file of certificates or public keys as a stage leaves it. The one that signs is first,
// and any that the operator has added stay.
func (p Pair) Bundle(stage Stage, now []byte) []byte {
	old, next, present := blocks(p.Old.Public)[0], blocks(p.New.Public)[0], blocks(now)
	var order []*pem.Block
	switch {
	case stage >= Drop:
		order = []*pem.Block{next}
	case stage >= Switch || len(present) > 0 && sameKey(present[0], next): // on the way back, a node may never have switched
		order = []*pem.Block{next, old}
	default:
		order = []*pem.Block{old, next}
	}
	var content []byte
	for _, block := range append(order, slices.DeleteFunc(present, func(b *pem.Block) bool { return sameKey(b, old) || sameKey(b, next) })...) {
		content = append(content, pem.EncodeToMemory(block)...)
	}
	return content
}

func blocks(content []byte) (all []*pem.Block) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block)
	}
	return all
}

// sameKey also knows a CA that was extended on one node and not on another.
func sameKey(a, b *pem.Block) bool { return bytes.Equal(publicKey(a), publicKey(b)) }

func publicKey(block *pem.Block) []byte {
	if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
		return cert.RawSubjectPublicKeyInfo
	}
	return block.Bytes
}

// In reports whether a bundle has the key.
func (k Key) In(bundle []byte) bool {
	return slices.ContainsFunc(blocks(bundle), func(block *pem.Block) bool { return sameKey(block, blocks(k.Public)[0]) })
}

// ID is the name by which tokens and the API server's key set know a signing key.
func (k Key) ID() string {
	sum := sha256.Sum256(publicKey(blocks(k.Public)[0]))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// Providers are those of Secrets as a stage leaves them. The clear stays readable, so that turning encryption on takes one restart less.
func (p Pair) Providers(stage Stage, now []encryption.Provider) []encryption.Provider {
	switch next := *p.New.Provider; {
	case stage >= Drop:
		return []encryption.Provider{next, encryption.Identity()}
	case stage >= Switch:
		return append([]encryption.Provider{next}, now...)
	default:
		return append(slices.Clone(now), next)
	}
}

// Signed reports a token that names this key as its signer.
func (k Key) Signed(token []byte) bool {
	encoded, _, _ := strings.Cut(string(token), ".")
	text, _ := base64.RawURLEncoding.DecodeString(encoded) // what is no token names no key
	var header struct {
		ID string `json:"kid"`
	}
	return json.Unmarshal(text, &header) == nil && header.ID == k.ID()
}
