package remote

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

func certify(authority testKey, key ssh.PublicKey, kind uint32, principal string) *ssh.Certificate {
	certificate := &ssh.Certificate{Key: key, CertType: kind, ValidPrincipals: []string{principal}, ValidBefore: ssh.CertTimeInfinity}
	return must(certificate, certificate.SignCert(rand.Reader, authority))
}

func TestSettingsAreOpenSSHs(t *testing.T) {
	s, d, key := setUp(t)
	t.Setenv("KEYS", d.Home+"/my keys")
	write(t, d.Home+"/.ssh/id_ed25519", newKey().pem())
	write(t, d.Home+"/my keys/127.0.0.1", key.pem())
	write(t, d.Home+"/lab hosts", "a damaged line here\n"+s.knownLine())
	write(t, d.Home+"/included", "Match host 127.0.0.*\n  IdentityFile ${KEYS}/%h\n  UserKnownHostsFile /dev/null \""+d.Home+"/lab hosts\"\n")
	write(t, d.Home+"/.ssh/known_hosts", "")
	write(t, d.Home+"/.ssh/config", fmt.Sprintf(`Host piped
  ProxyCommand bash -c 'exec 3<>/dev/tcp/%%h/%%p; cat <&3 & cat >&3; kill $!'
Host other	node piped
  HostName=127.0.0.1
  Port %d
Match all
Include %s/included
`, s.port, d.Home))
	for _, name := range []string{"node", "piped"} {
		must(dial(t, d, Target{Address: name}).Output(t.Context(), "true"))
	}
	write(t, d.Home+"/.ssh/config", "Nonesuch yes\n")
	wantRefused(t, d, s.target(), "SSHConfig", "line 1")
}

func TestWithoutOpenSSHTheDefaultKeysCount(t *testing.T) {
	s, d, _ := setUp(t)
	write(t, d.Home+"/.ssh/config", "Port 1\n")
	t.Setenv("PATH", t.TempDir()+":"+s.bin)
	if conn, err := d.Dial(t.Context(), s.target()); d.openSSH.program != "" || s.logins.Load() != 1 {
		t.Errorf("got %v, with %q", err, d.openSSH.program)
	} else if conn != nil {
		_ = conn.Close()
	}
}

func TestCertificates(t *testing.T) {
	_, d, key := setUp(t)
	authority, hostKey := newKey(), must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	serverFor := func(principal string) *server {
		return newServer(t, authority.PublicKey(), must(ssh.NewCertSigner(certify(authority, hostKey.PublicKey(), ssh.HostCert, principal), hostKey)))
	}
	write(t, d.Home+"/.ssh/known_hosts", "@cert-authority 127.* "+string(ssh.MarshalAuthorizedKey(authority.PublicKey())))
	s := serverFor("127.0.0.1")
	wantRefused(t, d, s.target(), "SSHAuth", "lets in no key")
	write(t, d.Home+"/signed", string(ssh.MarshalAuthorizedKey(certify(authority, key.PublicKey(), ssh.UserCert, localUser()))))
	write(t, d.Home+"/.ssh/config", "CertificateFile ~/signed\n")
	dial(t, d, s.target())
	wantRefused(t, d, serverFor("another").target(), "SSHHostKey", "is not trusted")

	// A host without a certificate is new, and no eavesdropper.
	plain := newServer(t, key.PublicKey())
	wantRefused(t, d, plain.target(), "SSHHostKey", "is not in")
	write(t, d.Home+"/.ssh/config", "StrictHostKeyChecking accept-new\n")
	dial(t, d, plain.target())
}

func TestPastTheLimitOfFilesAnIdleHostIsLoggedInToAgain(t *testing.T) {
	s, d, _ := setUp(t)
	d.files.Store(keptFiles())
	conn := dial(t, d, s.target())
	for isOpen(conn) {
		time.Sleep(linger)
	}
	must(conn.Output(t.Context(), "true"))
	if s.logins.Load() != 2 || d.files.Load() != keptFiles() {
		t.Errorf("%d logins, and %d files", s.logins.Load(), d.files.Load())
	}
}

func isOpen(c *Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link != nil
}

func TestRevokedHostKeys(t *testing.T) {
	s, d, _ := setUp(t)
	file := d.Home + "/revoked"
	own, other := string(ssh.MarshalAuthorizedKey(s.hostKey.PublicKey())), string(ssh.MarshalAuthorizedKey(newKey().PublicKey()))
	write(t, d.Home+"/.ssh/config", "RevokedHostKeys "+file+"\n")
	wantRefused(t, d, s.target(), "SSHHostKey", "cannot tell")
	write(t, file, "no key\n")
	wantRefused(t, d, s.target(), "SSHHostKey", "line 1")

	asText := func(keys string) { write(t, file, "# stolen\n"+keys) }
	asRevocationList := func(keys string) {
		write(t, d.Home+"/keys", keys)
		must(exec.Command("ssh-keygen", "-k", "-f", file, d.Home+"/keys").Output())
	}
	for _, revoke := range []func(string){asText, asRevocationList} {
		revoke(other)
		dial(t, d, s.target())
		revoke(other + own)
		wantRefused(t, d, s.target(), "SSHHostKey", "lists it as revoked")
	}
}

func TestAPipeInPlaceOfAFileIsRefused(t *testing.T) {
	s, d, _ := setUp(t)
	pipe := d.Home + "/pipe"
	must(pipe, syscall.Mkfifo(pipe, 0o600))
	target := s.target()
	target.KeyPath = pipe
	wantRefused(t, d, target, "SSHAuth", "not a plain file")

	target.KeyPath, target.KnownHosts = "", pipe
	d.Accept = func(HostKey) bool { return true }
	wantRefused(t, d, target, "SSHHostKey", "not a plain file")
}
