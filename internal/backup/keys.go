package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"

	"slipway/internal/finding"
	"slipway/internal/userfile"
)

const (
	keyFinding = "BackupKey"
	// At this cost scrypt takes 64 MiB. age's default takes 256 MiB, on a control plane that may not have it to spare.
	scryptCost = 16
)

// Keys says how a backup is encrypted. The zero value means that it is not. No error quotes a key.
type Keys struct {
	// Recipients are age or SSH public keys, and RecipientFiles have one on each line.
	Recipients, RecipientFiles []string
	// IdentityFiles hold age identities, or an SSH private key.
	IdentityFiles  []string
	PassphraseFile string
}

// ForWriting returns those who will be able to read a backup.
func (k Keys) ForWriting() ([]age.Recipient, error) {
	if k.PassphraseFile != "" {
		passphrase, err := readPassphrase(k.PassphraseFile)
		if err != nil {
			return nil, err
		}
		recipient, err := age.NewScryptRecipient(passphrase)
		if err != nil {
			return nil, err
		}
		recipient.SetWorkFactor(scryptCost)
		return []age.Recipient{recipient}, nil
	}
	var all []age.Recipient
	for n, text := range k.Recipients {
		recipient, err := parseRecipient(text, fmt.Sprintf("--recipient number %d", n+1))
		if err != nil {
			return nil, err
		}
		all = append(all, recipient)
	}
	for _, path := range k.RecipientFiles {
		listed, err := readRecipients(path)
		if err != nil {
			return nil, err
		}
		all = append(all, listed...)
	}
	return all, nil
}

func readRecipients(path string) (all []age.Recipient, err error) {
	content, err := readKeyFile(path)
	if err != nil {
		return nil, err
	}
	for n, line := range strings.Split(string(content), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		recipient, err := parseRecipient(line, fmt.Sprintf("line %d of %s", n+1, path))
		if err != nil {
			return nil, err
		}
		all = append(all, recipient)
	}
	if all == nil {
		return nil, finding.Errorf(keyFinding, "%s names no recipient", path).Next("put a public key on each line")
	}
	return all, nil
}

func parseRecipient(text, place string) (age.Recipient, error) {
	if recipient, err := agessh.ParseRecipient(text); err == nil {
		return recipient, nil
	}
	if parsed, err := age.ParseRecipients(strings.NewReader(text)); err == nil && len(parsed) == 1 {
		return parsed[0], nil
	}
	return nil, finding.Errorf(keyFinding, "%s is not a public key", place).Next("give one that starts with age1, ssh-ed25519 or ssh-rsa")
}

// ForReading returns the keys with which to try a backup.
func (k Keys) ForReading() ([]age.Identity, error) {
	var all []age.Identity
	for _, path := range k.IdentityFiles {
		content, err := readKeyFile(path)
		if err != nil {
			return nil, err
		}
		if identity, err := agessh.ParseIdentity(content); err == nil {
			all = append(all, identity)
		} else if identities, err := age.ParseIdentities(bytes.NewReader(content)); err == nil {
			all = append(all, identities...)
		} else {
			return nil, finding.Errorf(keyFinding, "%s holds no private key that can be used", path).
				Next("name a file from age-keygen, or an Ed25519 or RSA key from ssh-keygen that has no passphrase")
		}
	}
	if k.PassphraseFile == "" {
		return all, nil
	}
	passphrase, err := readPassphrase(k.PassphraseFile)
	if err != nil {
		return nil, err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	return append(all, identity), err
}

func readKeyFile(path string) ([]byte, error) {
	content, err := userfile.Read(path)
	if err == nil {
		return content, nil
	}
	if strings.Contains(path, "AGE-SECRET-KEY-") {
		return nil, finding.Errorf(keyFinding, "a private key was given in place of a file's name").Next("save it in a file, and name that")
	}
	return nil, finding.Errorf(keyFinding, "cannot read %s", path).Quoting(err.Error()).Next("correct the file's name")
}

func readPassphrase(path string) (string, error) {
	content, err := readKeyFile(path)
	if err != nil {
		return "", err
	}
	passphrase := strings.TrimRight(string(content), "\r\n")
	if passphrase == "" || strings.Contains(passphrase, "\n") {
		return "", finding.Errorf(keyFinding, "%s does not hold a passphrase", path).Next("put it there, on one line")
	}
	return passphrase, nil
}

// releaseScrypt returns the memory that a passphrase took. Otherwise the collector lets the heap grow to twice that.
func releaseScrypt() { debug.FreeOSMemory() }

func (a *Archive) decrypt(sealed io.Reader) (io.Reader, error) {
	if len(a.identities) == 0 {
		return nil, finding.Errorf(keyFinding, "the backup %s is encrypted", a.Path).Next("pass --identity FILE or --passphrase-file FILE")
	}
	plain, err := age.Decrypt(sealed, a.identities...)
	releaseScrypt()
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, finding.Errorf(keyFinding, "the key or passphrase does not open the backup %s", a.Path).
			Next("pass its passphrase, or the private key of one of its recipients")
	}
	return plain, err
}
