package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/crypto/ssh"

	"slipway/internal/finding"
	"slipway/internal/userfile"
)

// revocationListMagic starts the binary list that `ssh-keygen -k` writes.
const revocationListMagic = "SSHKRL\n\x00"

// refuseRevoked holds a host's key against OpenSSH's RevokedHostKeys. Like ssh, it refuses every key if that file cannot be read.
func (l *login) refuseRevoked(ctx context.Context, key ssh.PublicKey) error {
	if l.revokedKeys == "" {
		return nil
	}
	revoked, err := isRevoked(ctx, l.revokedKeys, key)
	if err != nil {
		return finding.Errorf(hostKeyFinding, "cannot tell whether the key of %s is revoked", l.name).Quoting(err.Error()).
			At(l.revokedKeys).Next("correct that file, or RevokedHostKeys in ~/.ssh/config")
	}
	if revoked {
		return finding.Errorf(hostKeyFinding, "the key of %s is not trusted", l.name).Quoting("RevokedHostKeys lists it as revoked").
			At(l.revokedKeys).Next("have the host's key or certificate replaced")
	}
	return nil
}

// isRevoked counts a certificate as revoked if its key or its authority is.
func isRevoked(ctx context.Context, path string, key ssh.PublicKey) (bool, error) {
	content, err := userfile.ReadList(path)
	if err != nil {
		return false, err
	}
	if bytes.HasPrefix(content, []byte(revocationListMagic)) {
		return inRevocationList(ctx, path, key)
	}
	var signer ssh.PublicKey
	if certificate, ok := key.(*ssh.Certificate); ok {
		signer = certificate.SignatureKey
	}
	for i, line := range strings.Split(string(content), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		listed, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return false, fmt.Errorf("line %d is not a public key", i+1)
		}
		if sameKey(plainKey(listed), plainKey(key)) || sameKey(listed, signer) {
			return true, nil
		}
	}
	return false, nil
}

func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

// inRevocationList asks ssh-keygen, which takes the key only from a file.
func inRevocationList(ctx context.Context, list string, key ssh.PublicKey) (bool, error) {
	file, err := os.CreateTemp("", "slipway-host-key")
	if err != nil {
		return false, err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(ssh.MarshalAuthorizedKey(key))
	if err = errors.Join(err, file.Close()); err != nil {
		return false, err
	}
	said, err := exec.CommandContext(ctx, "ssh-keygen", "-Q", "-f", list, file.Name()).CombinedOutput()
	switch {
	case err == nil:
		return false, nil
	case bytes.Contains(said, []byte("REVOKED")):
		return true, nil
	}
	return false, fmt.Errorf("ssh-keygen -Q: %w: %s", err, bytes.TrimSpace(said))
}
