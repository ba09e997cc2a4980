package signing

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/crypto/nacl/secretbox"
	"golang.org/x/crypto/scrypt"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/signing/signingtest"
)

// The tests against the real cosign are in tools/release.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func textOf(path string) string { return string(must(os.ReadFile(path))) }

func asWindowsSavesIt(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }

func noTerminal(string) ([]byte, error) { return nil, errors.New("there is no terminal") }

// wantRefusal also checks that no line of the key is in the finding.
func wantRefusal(t *testing.T, err error, text, key string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %q", text)
	}
	f := finding.From(err)[0]
	if !strings.Contains(f.Summary, text) || f.Remedy == "" {
		t.Errorf("got %+v, want %q and a next step", f, text)
	}
	for line := range strings.FieldsSeq(key) {
		if len(line) > 20 && strings.Contains(string(must(json.Marshal(f))), line) {
			t.Errorf("the finding holds the key: %+v", f)
		}
	}
}

func TestOnlyTheSignedContentAndKeyPass(t *testing.T) {
	private, public := signingtest.KeyPair(t, t.TempDir())
	_, other := signingtest.KeyPair(t, t.TempDir())
	key := must(ReadPrivateKey(fileWith(t, asWindowsSavesIt(textOf(private))), noTerminal))
	signature, again := fileWith(t, ""), fileWith(t, "")
	if err := errors.Join(key.Sign([]byte("content"), signature), key.Sign([]byte("content"), again)); err != nil {
		t.Fatal(err)
	}
	if textOf(signature) != textOf(again) {
		t.Error("a second signature differs from the first")
	}
	both := fileWith(t, asWindowsSavesIt("# old\n"+textOf(other))+asWindowsSavesIt(textOf(public)))
	for name, c := range map[string]struct {
		keys, content, signature string
		want                     error
	}{
		"the key":            {public, "content", signature, nil},
		"one of two keys":    {both, "content", signature, nil},
		"saved with CRLF":    {public, "content", fileWith(t, asWindowsSavesIt(textOf(signature))), nil},
		"another key":        {other, "content", signature, ErrOtherKey},
		"other content":      {public, "Content", signature, ErrChanged},
		"no signature there": {public, "content", signature + ".missing", ErrUnsigned},
	} {
		if err := must(ReadPublicKeys(c.keys)).Verify([]byte(c.content), c.signature); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	for text, want := range map[string]string{
		"":                      "is not a signature",
		"{}":                    "is not a signature",
		textOf(signature)[:200]: "is not a signature",
		strings.Replace(textOf(signature), "v0.3", "v0.9", 1): "another version",
	} {
		err := must(ReadPublicKeys(public)).Verify([]byte("content"), fileWith(t, text))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %q got %v, want %q", text, err, want)
		}
	}
}

func TestUnusableKeysAreNamed(t *testing.T) {
	privatePath, publicPath := signingtest.KeyPair(t, t.TempDir())
	private, public := textOf(privatePath), textOf(publicPath)
	p384 := must(pki.NewKey(config.ECDSAP384))
	for text, want := range map[string]string{
		"":                                "holds no private key",
		public:                            "holds no private key",
		private[:100]:                     "cut short",
		string(must(pki.EncodeKey(p384))): "not ECDSA P-256",
		strings.ReplaceAll(private, "EC PRIVATE", "OPENSSH PRIVATE"):            "another program than cosign",
		strings.ReplaceAll(private, "EC PRIVATE", "ENCRYPTED SIGSTORE PRIVATE"): "is damaged",
	} {
		_, err := ReadPrivateKey(fileWith(t, text), noTerminal)
		wantRefusal(t, err, want, text)
	}
	for text, want := range map[string]string{
		"":                    "holds no public key",
		"ssh-ed25519 AAAA":    "holds no public key",
		public + private:      "holds a private key",
		public + public[:100]: "cut short",
		string(must(pki.EncodePublicKey(p384.Public()))):                 "not ECDSA P-256",
		"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n": "block 1",
	} {
		_, err := ReadPublicKeys(fileWith(t, text))
		wantRefusal(t, err, want, text)
	}
	_, err := ReadPublicKeys(t.TempDir())
	wantRefusal(t, err, "cannot read the key", "")
	_, err = ReadPrivateKey(private, noTerminal)
	wantRefusal(t, err, "in place of a file's name", private)

	if runtime.GOOS != "windows" {
		if err := os.Chmod(privatePath, 0o644); err != nil {
			t.Fatal(err)
		}
		_, err = ReadPrivateKey(privatePath, noTerminal)
		wantRefusal(t, err, "its mode 0644", private)
	}
}

// encrypted is a new key in cosign's format. It is sealed at a low cost, and claims the given one.
func encrypted(t *testing.T, password string, claimedCost uint32) string {
	var key encryptedKey
	key.KDF.Name = "scrypt"
	key.KDF.Params.N, key.KDF.Params.R, key.KDF.Params.P = claimedCost, 8, 1
	key.KDF.Salt = []byte(rand.Text())
	key.Cipher.Name = "nacl/secretbox"
	key.Cipher.Nonce = []byte(rand.Text())[:nonceSize]
	secret := must(scrypt.Key([]byte(password), key.KDF.Salt, 16, 8, 1, keySize))
	plain := must(x509.MarshalPKCS8PrivateKey(must(pki.NewKey(config.ECDSAP256))))
	key.Ciphertext = secretbox.Seal(nil, plain, (*[nonceSize]byte)(key.Cipher.Nonce), (*[keySize]byte)(secret))
	return fileWith(t, string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED SIGSTORE PRIVATE KEY", Bytes: must(json.Marshal(key))})))
}

func TestThePasswordComesFromTheVariableOrTheUser(t *testing.T) {
	key := encrypted(t, "right", 16)
	typesIt := func(string) ([]byte, error) { return []byte("right"), nil }

	t.Setenv(PasswordVariable, "right")
	must(ReadPrivateKey(key, noTerminal))
	_, err := ReadPrivateKey(encrypted(t, "right", 1<<31), noTerminal)
	wantRefusal(t, err, "is damaged", "")

	t.Setenv(PasswordVariable, "a-wrong-password-that-stays-unprinted")
	_, err = ReadPrivateKey(key, typesIt)
	wantRefusal(t, err, "the password does not open", os.Getenv(PasswordVariable))

	if err := os.Unsetenv(PasswordVariable); err != nil {
		t.Fatal(err)
	}
	must(ReadPrivateKey(key, typesIt))
	must(ReadPrivateKey(encrypted(t, "", 16), noTerminal))
	_, err = ReadPrivateKey(key, noTerminal)
	wantRefusal(t, err, "needs a password", textOf(key))
}
