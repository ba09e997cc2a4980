package leaks

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strconv"
	"strings"
	"testing"
)

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestASecretIsFoundInAnySpelling(t *testing.T) {
	const password = "correct-horse-battery"
	var secrets Secrets
	secrets.Add("the password", password)
	for _, text := range []string{password, encoded(password), encoded("a" + password), encoded("a:" + password + "\n")} {
		if len(secrets.In("it says "+text)) != 1 {
			t.Errorf("it is not found in %q", text)
		}
	}
	if found := secrets.In("correct-horse (hidden)"); len(found) > 0 {
		t.Errorf("found %v", found)
	}
}

func TestSecretsAreTakenFromFiles(t *testing.T) {
	elliptical, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	short, err := x509.MarshalECPrivateKey(elliptical)
	if err != nil {
		t.Fatal(err)
	}
	long, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	shortKey := string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: short}))
	longKey := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(long)}))
	token := "eyJhbGci.eyJzdWIi." + strings.Repeat("s1gn", 20)
	key := encoded(rand.Text())

	for file, output := range map[string]string{
		shortKey:                               strconv.Quote(shortKey),
		longKey:                                encoded(longKey),
		"client-key-data: " + encoded(longKey): longKey,
		"  secret: " + key:                     key,
		token:                                  "Bearer " + token,
	} {
		var secrets Secrets
		if count := secrets.AddFrom("cp1", file); count != 1 || len(secrets.In(output)) != 1 {
			t.Errorf("it took %d secrets from %q, and finds %v", count, file, secrets.In(output))
		}
	}
}
