package pki

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
)

const certificateKeyBytes = 32

// NewCertificateKey makes a value for --certificate-key.
func NewCertificateKey() string {
	key := make([]byte, certificateKeyBytes)
	_, _ = rand.Read(key) // never fails
	return hex.EncodeToString(key)
}

// Cipher protects the files in the kubeadm-certs Secret: AES-GCM, with the nonce in front.
type Cipher struct{ aead cipher.AEAD }

// NewCipher takes a value of --certificate-key. Its errors never quote the key.
func NewCipher(certificateKey string) (Cipher, error) {
	key, err := hex.DecodeString(certificateKey)
	if err != nil || len(key) != certificateKeyBytes {
		return Cipher{}, errors.New("the certificate key is not 64 hexadecimal digits")
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return Cipher{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return Cipher{aead}, err
}

// Seal encrypts a file. An empty entry stands for a file that is missing.
func (c Cipher) Seal(content []byte) []byte {
	if len(content) == 0 {
		return []byte{}
	}
	return c.aead.Seal(nil, nil, content, nil)
}

// Open undoes Seal.
func (c Cipher) Open(sealed []byte) ([]byte, error) {
	if len(sealed) == 0 {
		return nil, nil
	}
	return c.aead.Open(nil, nil, sealed, nil)
}
