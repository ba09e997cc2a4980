package remote

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"slipway/internal/finding"
	"slipway/internal/userfile"
)

const authFinding = "SSHAuth"

// keyring is what one login can offer.
type keyring struct {
	signers []ssh.Signer
	// locked are the key files that need a passphrase and are not in the agent.
	locked []string
	// notes say where the keys came from, for a refusal.
	notes []string
	close func()
}

// keyring puts the named keys before the agent's others, as a server hangs up after a few wrong ones.
func (d *Dialer) keyring(ctx context.Context, l *login, clock *loginClock) (keyring, error) {
	ring := keyring{close: func() {}}
	release, err := clock.queue(ctx, d.agentTurns, 1)
	if err != nil {
		return ring, err
	}
	held := ring.askAgent(ctx, l.agent)
	release()
	for i, signer := range held {
		if signer, ok := signer.(ssh.AlgorithmSigner); ok {
			held[i] = agentKey{signer, ctx, clock, d.agentTurns}
		}
	}
	for _, path := range l.keys {
		signer, public, err := d.readKey(path)
		if i := slices.IndexFunc(held, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), public) }); i >= 0 {
			signer, err = held[i], nil
			held = slices.Delete(held, i, i+1)
		}
		_, locked := errors.AsType[*ssh.PassphraseMissingError](err)
		switch {
		case err == nil:
			ring.signers = append(append(ring.signers, certified(signer, l.certificates, path+"-cert.pub")...), signer)
			held = slices.DeleteFunc(held, func(s ssh.Signer) bool { // the agent may hold the key's certificate
				certificate, ok := parsed(s.PublicKey()).(*ssh.Certificate)
				if ok = ok && sameKey(certificate.Key, signer.PublicKey()); ok {
					ring.signers = append(ring.signers, s)
				}
				return ok
			})
			ring.notes = append(ring.notes, "offered "+path)
		case locked:
			ring.locked = append(ring.locked, path)
			ring.notes = append(ring.notes, path+" needs its passphrase; add it to the agent with ssh-add")
		case l.mustRead:
			ring.close()
			return ring, finding.Errorf(authFinding, "cannot use %s as the key for %s", path, l.name).Quoting(err.Error()).Next("name a private key")
		case !errors.Is(err, fs.ErrNotExist):
			ring.notes = append(ring.notes, "cannot use "+path+": "+err.Error())
		}
	}
	if !l.onlyKeys && len(held) > 0 {
		for _, signer := range held {
			ring.signers = append(append(ring.signers, certified(signer, l.certificates)...), signer)
		}
		ring.notes = append(ring.notes, "offered the agent's keys")
	}
	return ring, nil
}

func (r *keyring) askAgent(ctx context.Context, path string) []ssh.Signer {
	if path == "" {
		return nil
	}
	conn, err := dialAgent(ctx, path)
	var held []ssh.Signer
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		r.close = func() {
			stop()
			_ = conn.Close()
		}
		held, err = agent.NewClient(conn).Signers()
	}
	if err != nil {
		r.notes = append(r.notes, "the agent does not answer: "+err.Error())
	}
	return held
}

// readKey gives the public half even when it cannot give the private one, which the agent may hold.
func (d *Dialer) readKey(path string) (ssh.Signer, ssh.PublicKey, error) {
	d.mu.Lock()
	signer := d.unlocked[path]
	d.mu.Unlock()
	if signer != nil {
		return signer, signer.PublicKey(), nil
	}
	content, err := userfile.Read(path)
	if err == nil {
		if signer, err = ssh.ParsePrivateKey(content); err == nil {
			return signer, signer.PublicKey(), nil
		}
	}
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok && locked.PublicKey != nil {
		return nil, locked.PublicKey, err
	}
	if public := readPublicKey(path); public != nil {
		return nil, public, err
	}
	return nil, readPublicKey(path + ".pub"), err
}

// unlock asks for a key's passphrase, once for all hosts, and reports whether the key can now be used.
func (d *Dialer) unlock(path string) (bool, error) {
	d.asking.Lock()
	defer d.asking.Unlock()
	d.mu.Lock()
	signer, asked := d.unlocked[path]
	d.mu.Unlock()
	if asked || d.Passphrase == nil {
		return signer != nil, nil
	}
	content, err := userfile.Read(path)
	var passphrase []byte
	if err == nil {
		passphrase, err = d.Passphrase(path)
	}
	if err == nil {
		signer, err = ssh.ParsePrivateKeyWithPassphrase(content, passphrase)
	}
	d.mu.Lock()
	d.unlocked[path] = signer
	d.mu.Unlock()
	if err != nil {
		return false, finding.Errorf(authFinding, "cannot unlock %s", path).Quoting(err.Error()).Next("run the command again, or add the key to the agent with ssh-add")
	}
	return true, nil
}

// certified is the key with each of its certificates among those in the files.
func certified(signer ssh.Signer, files []string, more ...string) (signers []ssh.Signer) {
	for _, file := range slices.Concat(files, more) {
		if certificate, ok := readPublicKey(file).(*ssh.Certificate); ok {
			if both, err := ssh.NewCertSigner(certificate, signer); err == nil { // it is another key's otherwise
				signers = append(signers, both)
			}
		}
	}
	return signers
}

// parsed gives an agent's key its real type.
func parsed(key ssh.PublicKey) ssh.PublicKey {
	typed, _ := ssh.ParsePublicKey(key.Marshal()) // nil is of no type
	return typed
}

// readPublicKey is nil for a file that is missing or holds something else.
func readPublicKey(path string) ssh.PublicKey {
	content, _ := userfile.Read(path)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(content)
	return key
}

func sameKey(a, b ssh.PublicKey) bool {
	return a != nil && b != nil && bytes.Equal(a.Marshal(), b.Marshal())
}

// CheckKey says why a file cannot be a Target's KeyPath. A locked key will do, and so will the public half of one that an agent holds.
func CheckKey(path string) error {
	content, err := userfile.Read(path)
	if err != nil {
		return err
	}
	_, err = ssh.ParsePrivateKey(content)
	_, locked := errors.AsType[*ssh.PassphraseMissingError](err)
	if locked || readPublicKey(path) != nil || readPublicKey(path+".pub") != nil {
		return nil
	}
	return err
}
