package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
)

// SudoUser may log in to a host that has SSHKeys, and needs no password for sudo.
const SudoUser = "deploy"

const sshAtBoot = "etc/systemd/system/multi-user.target.wants/ssh.service"

// SSHKeys open a host's sshd.
type SSHKeys struct {
	// Host is its Ed25519 private key, in PEM.
	Host []byte
	// Authorized is the content of authorized_keys, for every user.
	Authorized []byte
}

func (k *SSHKeys) install(base, layer string) error {
	// The hosts' Debian has no ordinary users, so the first ID is free. Its group is "users".
	for path, line := range map[string]string{
		"etc/passwd": fmt.Sprintf("%s:x:1000:100::/:/bin/sh\n", SudoUser),
		"etc/shadow": SudoUser + ":*:::::::\n",
	} {
		info, err := os.Stat(filepath.Join(base, path))
		if err != nil {
			return err
		}
		content, err := os.ReadFile(filepath.Join(base, path))
		if err != nil {
			return err
		}
		if err := writeFile(filepath.Join(layer, path), string(content)+line, info.Mode().Perm()); err != nil {
			return err
		}
	}
	for _, file := range []struct {
		path, content string
		mode          os.FileMode
	}{
		{"etc/ssh/ssh_host_ed25519_key", string(k.Host), 0o600},
		{"etc/ssh/authorized_keys", string(k.Authorized), 0o644},
		// PAM would ask logind, which a host does not run, for a session.
		{"etc/ssh/sshd_config.d/sandbox.conf", "AuthorizedKeysFile /etc/ssh/authorized_keys\nHostKey /etc/ssh/ssh_host_ed25519_key\nUsePAM no\n", 0o644},
		{"etc/sudoers.d/sandbox", SudoUser + " ALL=(ALL) NOPASSWD: ALL\n", 0o440},
	} {
		if err := writeFile(filepath.Join(layer, file.path), file.content, file.mode); err != nil {
			return err
		}
	}
	return nil
}
