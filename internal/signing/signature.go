package signing

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/userfile"
	"slipway/internal/usertext"
)

// Suffix makes the name of a signature's file from that of what it signs.
const Suffix = ".sigstore.json"

const (
	formatPrefix = "application/vnd.dev.sigstore.bundle"
	format       = formatPrefix + ".v0.3+json"
)

// The ways in which Verify fails. Its caller knows what was signed, and so gives the next step.
var (
	ErrUnsigned = errors.New("there is no such file")
	ErrChanged  = errors.New("it is the signature of other content")
	ErrOtherKey = errors.New("it was made with another key")
)

// signature is Sigstore's file for a signature that was made with a key, and that is in no transparency log.
type signature struct {
	MediaType string `json:"mediaType"`
	Material  struct {
		PublicKey struct {
			// Hint is the SHA-256 of the key. It proves nothing, and Verify does not read it.
			Hint []byte `json:"hint"`
		} `json:"publicKey"`
	} `json:"verificationMaterial"`
	Message struct {
		Digest struct {
			Algorithm string `json:"algorithm"`
			Digest    []byte `json:"digest"`
		} `json:"messageDigest"`
		Signature []byte `json:"signature"`
	} `json:"messageSignature"`
}

// Sign writes the signature of content to a file. The same key and content give the same bytes.
func (k PrivateKey) Sign(content []byte, path string) error {
	public, err := x509.MarshalPKIXPublicKey(k.key.Public())
	if err != nil {
		return err
	}
	hint := sha256.Sum256(public)
	digest := sha256.Sum256(content)
	s := signature{MediaType: format}
	s.Material.PublicKey.Hint = hint[:]
	s.Message.Digest.Algorithm = "SHA2_256"
	s.Message.Digest.Digest = digest[:]
	// With no source of randomness, the signature is that of RFC 6979.
	s.Message.Signature, err = k.key.Sign(nil, digest[:], crypto.SHA256)
	if err != nil {
		return err
	}
	encoded, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.Write(path, append(encoded, '\n'), 0o644); err != nil {
		return finding.Errorf("", "cannot write %s", path).Quoting(err.Error()).Next("sign a copy in a folder that you can write")
	}
	return nil
}

// Path names the keys' file.
func (p *PublicKeys) Path() string { return p.path }

// Verify passes if the file at path holds a signature of content by one of the keys.
func (p *PublicKeys) Verify(content []byte, path string) error {
	s, err := readSignature(path)
	if err != nil {
		return err
	}
	digest := sha256.Sum256(content)
	if !bytes.Equal(s.Message.Digest.Digest, digest[:]) {
		return ErrChanged
	}
	for _, key := range p.keys {
		if ecdsa.VerifyASN1(key, digest[:], s.Message.Signature) {
			return nil
		}
	}
	return ErrOtherKey
}

func readSignature(path string) (signature, error) {
	content, err := userfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return signature{}, ErrUnsigned
	}
	if err != nil {
		return signature{}, err
	}
	var s signature
	err = json.Unmarshal([]byte(usertext.Decode(content)), &s)
	if s.MediaType != format && strings.HasPrefix(s.MediaType, formatPrefix) {
		return signature{}, errors.New("it has another version of Sigstore's format than 0.3, which this slipway reads")
	}
	if err != nil || s.MediaType != format || len(s.Message.Signature) == 0 {
		return signature{}, errors.New("it is damaged, or is not a signature")
	}
	return s, nil
}
