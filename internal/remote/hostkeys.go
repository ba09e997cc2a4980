package remote

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"slipway/internal/finding"
	"slipway/internal/shell"
)

const hostKeyFinding = "SSHHostKey"

// HostKey is a key that known_hosts does not list for its host.
type HostKey struct {
	Host, Type string
	// Fingerprint is as `ssh-keygen -l` prints it.
	Fingerprint string
	// File is where the key goes once it is accepted.
	File string
}

// unknownKey ends a handshake, so that no server waits while the user thinks.
type unknownKey struct{ key ssh.PublicKey }

func (unknownKey) Error() string { return "the host's key is not known" }

// knownKeys is what the known_hosts files say of one host.
type knownKeys struct {
	login  *login
	lookUp ssh.HostKeyCallback
}

func readKnownKeys(l *login) (knownKeys, error) {
	files := slices.DeleteFunc(slices.Clone(l.knownHosts), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
	lookUp, err := knownhosts.New(files...)
	if err != nil {
		return knownKeys{}, finding.Errorf(hostKeyFinding, "cannot read the known hosts").Quoting(err.Error()).Next("correct that file")
	}
	return knownKeys{l, lookUp}, nil
}

func (k knownKeys) check(key ssh.PublicKey) error {
	l := k.login
	err := k.lookUp(l.knownAs, &net.TCPAddr{}, key)
	if err == nil {
		return nil
	}
	mismatch, ok := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case !ok:
		return finding.Errorf(hostKeyFinding, "the key of %s is not trusted", l.name).Quoting(err.Error()).Next("have the host's key or certificate replaced")
	case len(mismatch.Want) == 0:
		return unknownKey{key}
	}
	known := mismatch.Want[0]
	return finding.Errorf(hostKeyFinding, "the key of %s has changed: this is another machine, or someone is listening in", l.name).
		Quoting("it offers "+key.Type()+" "+ssh.FingerprintSHA256(key), "known is "+known.Key.Type()+" "+ssh.FingerprintSHA256(known.Key)).
		At(fmt.Sprintf("%s:%d", known.Filename, known.Line)).
		Next("if the host was reinstalled, run `%s`", shell.Quote("ssh-keygen", "-f", known.Filename, "-R", knownhosts.Normalize(l.knownAs)))
}

// algorithms puts first those for which a key is known: a host has several keys, and shows only one.
func (k knownKeys) algorithms() []string {
	// No file lists this key, so the refusal names all that are listed.
	absent, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	var listed []knownhosts.KnownKey
	if mismatch, ok := errors.AsType[*knownhosts.KeyError](k.lookUp(k.login.knownAs, &net.TCPAddr{}, absent)); ok {
		listed = mismatch.Want
	}
	supported := ssh.SupportedAlgorithms().HostKeys
	certificates := slices.DeleteFunc(slices.Clone(supported), func(name string) bool { return !strings.Contains(name, "-cert-") })
	var preferred []string
	for _, known := range listed {
		switch {
		case isAuthority(known):
			preferred = append(preferred, certificates...)
		case known.Key.Type() == ssh.KeyAlgoRSA:
			preferred = append(preferred, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		default:
			preferred = append(preferred, known.Key.Type())
		}
	}
	plain := slices.DeleteFunc(supported, func(name string) bool { return slices.Contains(certificates, name) })
	return slices.Concat(preferred, []string{ssh.KeyAlgoED25519}, plain)
}

func isAuthority(known knownhosts.KnownKey) bool {
	content, _ := os.ReadFile(known.Filename)
	lines := strings.Split(string(content), "\n")
	return known.Line <= len(lines) && strings.HasPrefix(strings.TrimSpace(lines[known.Line-1]), "@cert-authority")
}

// consent records an unknown key if the user accepts it.
func (d *Dialer) consent(l *login, key ssh.PublicKey) error {
	d.asking.Lock()
	defer d.asking.Unlock()
	// Another connection to the same host may have asked in the meantime.
	known, err := readKnownKeys(l)
	if err == nil {
		err = known.check(key)
	}
	if _, unknown := errors.AsType[unknownKey](err); !unknown {
		return err
	}
	offered := HostKey{Host: l.name, Type: key.Type(), Fingerprint: ssh.FingerprintSHA256(key), File: l.knownHosts[0]}
	if d.Accept == nil || !d.Accept(offered) {
		return finding.Errorf(hostKeyFinding, "the key of %s is not in %s", l.name, offered.File).Quoting("it offers " + offered.Type + " " + offered.Fingerprint).
			Next("compare that with `ssh-keygen -lf /etc/ssh/ssh_host_*_key.pub` on the host's console, and then accept it, for example by logging in once with ssh")
	}
	if err := appendLine(offered.File, knownhosts.Line([]string{l.knownAs}, key)); err != nil {
		return finding.Errorf(hostKeyFinding, "cannot record the key of %s", l.name).Quoting(err.Error()).Next("name a known_hosts file that you can write")
	}
	return nil
}

// appendLine adds in place, as ssh does, since ssh may be adding to the same file.
func appendLine(path, line string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if content, _ := os.ReadFile(path); len(content) > 0 && content[len(content)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}
