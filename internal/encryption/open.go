package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"

	"golang.org/x/crypto/nacl/secretbox"
)

// Opens reports whether a provider can read the value that etcd holds under a key. It decrypts the value,
// because two configs that were written by hand often give different keys the same name. A KMS is known by its name alone.
func Opens(p Provider, etcdKey string, value []byte) bool {
	if p.KMS != nil {
		wrote := func(version string) bool {
			return bytes.HasPrefix(value, []byte("k8s:enc:kms:"+version+":"+p.KMS.Name+":"))
		}
		return wrote("v1") || wrote("v2")
	}
	if !Wrote(p, value) {
		return false
	}
	name, keys := KeysOf(p)
	if keys == nil {
		return true
	}
	secret, err := base64.StdEncoding.DecodeString(keys[0].Secret)
	if err != nil {
		return false
	}
	sealed := value[len("k8s:enc:"+name+":v1:"+keys[0].Name+":"):]
	switch {
	case p.Secretbox != nil:
		return opensSecretbox(secret, sealed)
	case p.AESGCM != nil:
		return opensGCM(secret, sealed, etcdKey)
	}
	return opensCBC(secret, sealed)
}

func opensSecretbox(secret, sealed []byte) bool {
	const keySize, nonceSize = 32, 24
	if len(secret) != keySize || len(sealed) < nonceSize {
		return false
	}
	_, opened := secretbox.Open(nil, sealed[nonceSize:], (*[nonceSize]byte)(sealed), (*[keySize]byte)(secret))
	return opened
}

func opensGCM(secret, sealed []byte, etcdKey string) bool {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return false
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return false
	}
	_, err = gcm.Open(nil, nil, sealed, []byte(etcdKey))
	return err == nil
}

// opensCBC looks at the first block, since CBC has no checksum. A stored object starts as protobuf or as JSON does.
func opensCBC(secret, sealed []byte) bool {
	block, err := aes.NewCipher(secret)
	if err != nil || len(sealed) < 2*aes.BlockSize {
		return false
	}
	first := make([]byte, aes.BlockSize)
	cipher.NewCBCDecrypter(block, sealed[:aes.BlockSize]).CryptBlocks(first, sealed[aes.BlockSize:2*aes.BlockSize])
	return bytes.HasPrefix(first, []byte("k8s\x00")) || bytes.HasPrefix(first, []byte(`{"`))
}
