package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"slipway/internal/finding"
	"slipway/internal/shell"
	"slipway/internal/userfile"
)

const hostKeyFinding = "SSHHostKey"

// HostKey is a key that known_hosts does not list for its host.
type HostKey struct {
	Host, Type string
	// Fingerprint is as `ssh-keygen -l` prints it.
	Fingerprint string
	// File is where the key goes once it is accepted.
	File string
	// ListedAt is the place at which known_hosts has the key for another name, or "".
	ListedAt string
}

// unknownKey ends a handshake, so that no server waits while the user thinks.
type unknownKey struct{ key ssh.PublicKey }

func (unknownKey) Error() string { return "the host's key is not known" }

// knownKeys is what the known_hosts files say of one host.
type knownKeys struct {
	login *login
	lines []knownLine
	// own are the plain keys under the host's exact name. With one of those, any other key is a changed one.
	own []knownLine
	// withKey looks a key up under every name.
	withKey func(ssh.PublicKey) []knownLine
}

func (k knownKeys) lists(marker string, key ssh.PublicKey) bool {
	return slices.ContainsFunc(k.lines, func(line knownLine) bool { return line.marker == marker && sameKey(line.key, key) })
}

// check takes a certificate from an authority that is not known as the plain key inside it.
func (k knownKeys) check(key ssh.PublicKey) error {
	l := k.login
	untrusted := func(why string) error {
		return finding.Errorf(hostKeyFinding, "the key of %s is not trusted", l.name).Quoting(why).Next("have the host's key or certificate replaced")
	}
	certificate, certified := key.(*ssh.Certificate)
	if certified {
		key = certificate.Key
	}
	if k.lists("revoked", key) || certified && k.lists("revoked", certificate.SignatureKey) {
		return untrusted("it is marked as revoked")
	}
	if k.lists("", key) {
		return nil
	}
	if certified && k.lists(authority, certificate.SignatureKey) {
		checker := ssh.CertChecker{IsHostAuthority: func(ssh.PublicKey, string) bool { return true }}
		if err := checker.CheckHostKey(l.knownAs, nil, certificate); err != nil {
			return untrusted(err.Error())
		}
		return nil
	}
	if len(k.own) == 0 {
		return unknownKey{key}
	}
	known := k.own[0]
	changed := finding.Errorf(hostKeyFinding, "the key of %s has changed: this is another machine, or someone is listening in", l.name).
		Quoting("it offers "+key.Type()+" "+ssh.FingerprintSHA256(key), "known is "+known.key.Type()+" "+ssh.FingerprintSHA256(known.key)).
		At(fmt.Sprintf("%s:%d", known.file, known.number))
	forget := shell.Quote("ssh-keygen", "-f", known.file, "-R", knownhosts.Normalize(l.knownAs))
	if place := k.listedAt(key); place != "" {
		return changed.Quoting("the key that it offers is that of the host at "+place).Next("if that host has taken this address, run `%s`", forget)
	}
	return changed.Next("if the host was reinstalled, run `%s`", forget)
}

const authority = "cert-authority"

// algorithms puts first those for which a key is known: a host has several keys, and shows only one.
func (k knownKeys) algorithms() []string {
	supported := ssh.SupportedAlgorithms().HostKeys
	certificates := slices.DeleteFunc(slices.Clone(supported), func(name string) bool { return !strings.Contains(name, "-cert-") })
	var preferred, certified []string
	for _, known := range k.lines {
		switch {
		case known.marker == authority:
			certified = certificates
		case known.marker != "":
		case known.key.Type() == ssh.KeyAlgoRSA:
			preferred = append(preferred, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		default:
			preferred = append(preferred, known.key.Type())
		}
	}
	plain := slices.DeleteFunc(supported, func(name string) bool { return slices.Contains(certificates, name) })
	return slices.Concat(certified, preferred, []string{ssh.KeyAlgoED25519}, plain)
}

// consent records an unknown key if the user accepts it.
func (d *Dialer) consent(l *login, key ssh.PublicKey) error {
	d.asking.Lock()
	defer d.asking.Unlock()
	// Another connection to the same host may have asked in the meantime.
	known := d.knownKeysOf(l)
	err := known.check(key)
	if _, unknown := errors.AsType[unknownKey](err); !unknown {
		return err
	}
	offered := HostKey{Host: l.name, Type: key.Type(), Fingerprint: ssh.FingerprintSHA256(key), File: l.knownHosts[0], ListedAt: known.listedAt(key)}
	if !l.acceptsNew && (d.Accept == nil || !d.Accept(offered)) {
		return finding.Errorf(hostKeyFinding, "the key of %s is not in %s", l.name, offered.File).Quoting("it offers " + offered.Type + " " + offered.Fingerprint).
			Next("compare that with `ssh-keygen -lf /etc/ssh/ssh_host_*_key.pub` on the host's console, and then log in once with ssh, or pass --accept-new-host-keys")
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
	content, err := userfile.ReadList(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(content) > 0 && content[len(content)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}
