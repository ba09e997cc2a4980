package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"slices"
	"testing"

	"golang.org/x/crypto/nacl/secretbox"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
)

func TestOnlyTheKeyThatSealedAValueOpensIt(t *testing.T) {
	const etcdKey = "/registry/secrets/default/a"
	object, secret := []byte("k8s\x00 sixteen long"[:aes.BlockSize]), bytes.Repeat([]byte{1}, 32)
	block, err := aes.NewCipher(secret)
	if err != nil {
		t.Fatal(err)
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		t.Fatal(err)
	}
	nonce, chained := bytes.Repeat([]byte{7}, 24), make([]byte, aes.BlockSize)
	cipher.NewCBCEncrypter(block, nonce[:16]).CryptBlocks(chained, object)
	boxed := secretbox.Seal(nil, object, (*[24]byte)(nonce), (*[32]byte)(secret))
	values := map[string][]byte{
		"secretbox": slices.Concat([]byte("k8s:enc:secretbox:v1:key1:"), nonce, boxed),
		"aesgcm":    slices.Concat([]byte("k8s:enc:aesgcm:v1:key1:"), nonce[:12], gcm.Seal(nil, nonce[:12], object, []byte(etcdKey))),
		"aescbc":    slices.Concat([]byte("k8s:enc:aescbc:v1:key1:"), nonce[:16], chained),
		"kms":       []byte("k8s:enc:kms:v2:vault:opaque"),
		"identity":  object,
		"cut short": []byte("k8s:enc:secretbox:v1:key1:x"),
	}
	providers := func(secret []byte, plugin string) map[string]Provider {
		keys := []apiserverv1.Key{{Name: "key1", Secret: base64.StdEncoding.EncodeToString(secret)}}
		return map[string]Provider{
			"secretbox": {Secretbox: &apiserverv1.SecretboxConfiguration{Keys: keys}},
			"aesgcm":    {AESGCM: &apiserverv1.AESConfiguration{Keys: keys}},
			"aescbc":    {AESCBC: &apiserverv1.AESConfiguration{Keys: keys}},
			"kms":       {KMS: &apiserverv1.KMSConfiguration{Name: plugin}},
		}
	}
	for form, value := range values {
		for name, provider := range providers(secret, "vault") {
			if got := Opens(provider, etcdKey, value); got != (name == form) {
				t.Errorf("%s opens a value of %s: %t", name, form, got)
			}
		}
		for name, provider := range providers(bytes.Repeat([]byte{2}, 32), "other") {
			if Opens(provider, etcdKey, value) {
				t.Errorf("%s opens a value of %s with another secret of the same name", name, form)
			}
		}
		if got := Opens(Identity(), etcdKey, value); got != (form == "identity") {
			t.Errorf("identity opens a value of %s: %t", form, got)
		}
	}
}
