package harness

import (
	"crypto/ed25519"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"slipway/internal/atomicfile"
	"slipway/internal/sandbox"
	"slipway/internal/shell"
)

// SudoUser is the user besides root whom hosts with SSH let in.
const SudoUser = sandbox.SudoUser

// SSHClient is an operator's home folder on the machine.
type SSHClient struct {
	Home string
	// KeyPath and KnownHosts are where ssh looks by default. KnownHosts lists each host with SSH under its IP.
	KeyPath, KnownHosts string

	authorized []byte
}

// SSH returns the lab's one operator.
func (l *Lab) SSH() SSHClient {
	l.t.Helper()
	if l.ssh == nil {
		home := l.t.TempDir()
		private, public := l.newSSHKey()
		l.ssh = &SSHClient{
			Home: home, KeyPath: filepath.Join(home, ".ssh/id_ed25519"), KnownHosts: filepath.Join(home, ".ssh/known_hosts"),
			authorized: ssh.MarshalAuthorizedKey(public),
		}
		must(l.t, atomicfile.Write(l.ssh.KeyPath, private, 0o600))
		must(l.t, atomicfile.Write(l.ssh.KnownHosts, nil, 0o600))
	}
	return *l.ssh
}

// Slipway starts slipway as that operator: on the machine, in the lab's network, in the home folder, with no agent.
func (l *Lab) Slipway(args ...string) *Process {
	l.t.Helper()
	return l.startAsOperator(exec.Command(l.slipway, args...))
}

// SlipwayOnTerminal is Slipway on a terminal of 100 columns. All that the terminal got is the process's standard output.
func (l *Lab) SlipwayOnTerminal(args ...string) *Process {
	l.t.Helper()
	line := "stty cols 100 rows 40; exec " + shell.Quote(append([]string{l.slipway}, args...)...)
	return l.startAsOperator(exec.Command("script", "--quiet", "--return", "--command", line, "/dev/null"))
}

func (l *Lab) startAsOperator(cmd *exec.Cmd) *Process {
	l.t.Helper()
	cmd.Dir = l.SSH().Home
	cmd.Env = append([]string{"HOME=" + cmd.Dir, "PATH=" + os.Getenv("PATH")}, l.OperatorEnv...)
	return l.Start(cmd)
}

func (l *Lab) newSSHKey() ([]byte, ssh.PublicKey) {
	_, key, err := ed25519.GenerateKey(nil)
	must(l.t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	must(l.t, err)
	public, err := ssh.NewPublicKey(key.Public())
	must(l.t, err)
	return pem.EncodeToMemory(block), public
}

func (l *Lab) newSSHKeys() *sandbox.SSHKeys {
	private, _ := l.newSSHKey()
	return &sandbox.SSHKeys{Host: private, Authorized: l.SSH().authorized}
}

// trust lists a host's key, in place of that of any host that had the address before.
func (l *Lab) trust(address string, hostKey []byte) {
	signer, err := ssh.ParsePrivateKey(hostKey)
	must(l.t, err)
	path := l.SSH().KnownHosts
	known, err := os.ReadFile(path)
	must(l.t, err)
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(known))), func(line string) bool { return strings.HasPrefix(line, address+" ") })
	lines = append(lines, knownhosts.Line([]string{address}, signer.PublicKey())+"\n")
	must(l.t, atomicfile.Write(path, []byte(strings.Join(lines, "")), 0o600))
}
