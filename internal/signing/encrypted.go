package signing

import (
	"encoding/json"
	"encoding/pem"
	"os"

	"golang.org/x/crypto/nacl/secretbox"
	"golang.org/x/crypto/scrypt"

	"slipway/internal/finding"
)

// PasswordVariable holds the password of an encrypted key, as it does for cosign.
const PasswordVariable = "COSIGN_PASSWORD"

const (
	nonceSize = 24
	keySize   = 32
	// maxCost bounds scrypt's work, so that a damaged file cannot take all memory. cosign's keys cost 1<<19.
	maxCost = 1 << 22
)

// encryptedKey is what cosign puts in the PEM block of a private key.
type encryptedKey struct {
	KDF struct {
		Name   string `json:"name"`
		Params struct {
			N uint32 `json:"N"`
			R uint8  `json:"r"`
			P uint8  `json:"p"`
		} `json:"params"`
		Salt []byte `json:"salt"`
	} `json:"kdf"`
	Cipher struct {
		Name  string `json:"name"`
		Nonce []byte `json:"nonce"`
	} `json:"cipher"`
	Ciphertext []byte `json:"ciphertext"`
}

// isEncrypted knows the label of today's cosign, and that of its first releases.
func isEncrypted(block *pem.Block) bool {
	return block.Type == "ENCRYPTED SIGSTORE PRIVATE KEY" || block.Type == "ENCRYPTED COSIGN PRIVATE KEY"
}

// decrypt returns the plain key. It asks for a password only if the variable is not set and the key has one.
func decrypt(path string, block *pem.Block, ask Ask) (*pem.Block, error) {
	var key encryptedKey
	if err := json.Unmarshal(block.Bytes, &key); err != nil || !key.supported() {
		return nil, finding.Errorf(keyFinding, "the key in %s is damaged, or is encrypted in a way that this slipway does not know", path).
			Next("copy the file again, or make a key with `cosign generate-key-pair`")
	}
	password, given := os.LookupEnv(PasswordVariable)
	plain, opened := key.open([]byte(password))
	if !opened && !given {
		typed, err := ask("The password of " + path)
		if err != nil {
			return nil, finding.Errorf(keyFinding, "%s needs a password", path).Quoting(err.Error()).Next("put it in %s", PasswordVariable)
		}
		plain, opened = key.open(typed)
	}
	if !opened {
		return nil, finding.Errorf(keyFinding, "the password does not open %s", path).
			Next("put the right one in %s, or unset that variable to be asked", PasswordVariable)
	}
	return &pem.Block{Type: "PRIVATE KEY", Bytes: plain}, nil
}

func (k encryptedKey) supported() bool {
	params := k.KDF.Params
	cost := uint64(params.N) * uint64(params.R) * uint64(params.P)
	return k.KDF.Name == "scrypt" && cost > 0 && cost <= maxCost &&
		k.Cipher.Name == "nacl/secretbox" && len(k.Cipher.Nonce) == nonceSize
}

func (k encryptedKey) open(password []byte) (plain []byte, opened bool) {
	params := k.KDF.Params
	secret, err := scrypt.Key(password, k.KDF.Salt, int(params.N), int(params.R), int(params.P), keySize)
	if err != nil {
		return nil, false
	}
	return secretbox.Open(nil, k.Ciphertext, (*[nonceSize]byte)(k.Cipher.Nonce), (*[keySize]byte)(secret))
}
