// Package signing signs files and checks their signatures. Its keys and signatures are in cosign's formats,
// so that either program can check what slipway signed. It uses no network.
package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/pem"
	"os"
	"runtime"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/pki"
	"slipway/internal/userfile"
	"slipway/internal/usertext"
)

const keyFinding = "SigningKey"

// PrivateKey signs.
type PrivateKey struct{ key *ecdsa.PrivateKey }

// PublicKeys are those of one file. A signature by any of them is good, so that a key can be replaced in steps.
type PublicKeys struct {
	path string
	keys []*ecdsa.PublicKey
}

// Ask gets a password from the user.
type Ask func(question string) ([]byte, error)

// ReadPrivateKey reads a key that cosign has encrypted, or a plain one in PEM form.
func ReadPrivateKey(path string, ask Ask) (PrivateKey, error) {
	blocks, err := readPEM(path)
	if err != nil {
		return PrivateKey{}, err
	}
	for _, block := range blocks {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return parsePrivateKey(path, block, ask)
		}
	}
	return PrivateKey{}, finding.Errorf(keyFinding, "%s holds no private key", path).
		Next("name the private half of the pair, such as the cosign.key that `cosign generate-key-pair` writes")
}

func parsePrivateKey(path string, block *pem.Block, ask Ask) (PrivateKey, error) {
	var err error
	if isEncrypted(block) {
		block, err = decrypt(path, block, ask)
	} else {
		err = checkPrivate(path)
	}
	if err != nil {
		return PrivateKey{}, err
	}
	key, err := pki.ParseKey(pem.EncodeToMemory(block))
	if err != nil {
		return PrivateKey{}, finding.Errorf(keyFinding, "the key in %s is damaged, or was encrypted by another program than cosign", path).
			Next("use a key from `cosign generate-key-pair`, or an unencrypted one in PKCS #8 or SEC 1 form")
	}
	if _, err := asP256(path, key.Public()); err != nil {
		return PrivateKey{}, err
	}
	return PrivateKey{key.(*ecdsa.PrivateKey)}, nil
}

// checkPrivate refuses a file that other users can read. The modes of a pipe, and those on Windows, say nothing about that.
func checkPrivate(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return unreadableKey(path, err)
	}
	if runtime.GOOS != "windows" && info.Mode().IsRegular() && info.Mode().Perm()&0o077 != 0 {
		return finding.Errorf(keyFinding, "%s is not encrypted, and its mode %04o lets other users at it", path, info.Mode().Perm()).
			Next("run `chmod 600` on it")
	}
	return nil
}

// ReadPublicKeys reads one or more keys in PEM form.
func ReadPublicKeys(path string) (*PublicKeys, error) {
	blocks, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	const remedy = "name the public half of the pair, such as the cosign.pub that `cosign generate-key-pair` writes"
	if len(blocks) == 0 {
		return nil, finding.Errorf(keyFinding, "%s holds no public key in PEM form", path).Next(remedy)
	}
	public := &PublicKeys{path: path}
	for _, block := range blocks {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return nil, finding.Errorf(keyFinding, "%s holds a private key", path).Next(remedy)
		}
		parsed, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			return nil, finding.Errorf(keyFinding, "block %d of %s is not a public key", len(public.keys)+1, path).Next(remedy)
		}
		key, err := asP256(path, parsed)
		if err != nil {
			return nil, err
		}
		public.keys = append(public.keys, key)
	}
	return public, nil
}

func asP256(path string, key crypto.PublicKey) (*ecdsa.PublicKey, error) {
	public, ok := key.(*ecdsa.PublicKey)
	if !ok || public.Curve != elliptic.P256() {
		return nil, finding.Errorf(keyFinding, "%s holds a key that is not ECDSA P-256", path).
			Next("make one with `cosign generate-key-pair`")
	}
	return public, nil
}

func readPEM(path string) ([]*pem.Block, error) {
	content, err := userfile.Read(path)
	if err != nil {
		return nil, unreadableKey(path, err)
	}
	text := usertext.Decode(content)
	var blocks []*pem.Block
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	// pem.Decode passes over a block that it cannot read.
	if len(blocks) != strings.Count(text, "-----BEGIN ") {
		return nil, finding.Errorf(keyFinding, "%s holds a key that is cut short, indented or damaged", path).Next("copy the file again")
	}
	return blocks, nil
}

func unreadableKey(path string, err error) error {
	// A key that is given in place of its file's name must not be printed.
	if strings.Contains(path, "-----BEGIN ") {
		return finding.Errorf(keyFinding, "a key was given in place of a file's name").Next("save the key in a file, and name that")
	}
	return finding.Errorf(keyFinding, "cannot read the key").Quoting(err.Error()).Next("name a key's file on this machine")
}
