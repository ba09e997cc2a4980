package remote

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"slipway/internal/finding"
	"slipway/internal/wait"
)

// setUp gives a server, and a user who has its key and knows it.
func setUp(t *testing.T) (*server, *Dialer, testKey) {
	t.Setenv("SSH_AUTH_SOCK", "")
	key := newKey()
	s, d := newServer(t, key.PublicKey()), &Dialer{Home: t.TempDir()}
	write(t, d.Home+"/.ssh/id_ed25519", key.pem())
	write(t, d.Home+"/.ssh/known_hosts", s.knownLine())
	return s, d, key
}

func dial(t *testing.T, d *Dialer, target Target) *Conn {
	t.Helper()
	conn, err := d.Dial(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func wantFinding(t *testing.T, err error, name, text string) {
	t.Helper()
	if f, ok := errors.AsType[finding.Finding](err); !ok || f.Name != name || !strings.Contains(f.Error(), text) || f.Remedy == "" {
		t.Fatalf("want %s with %q, got %#v", name, text, err)
	}
}

func wantRefused(t *testing.T, d *Dialer, target Target, name, text string) {
	t.Helper()
	_, err := d.Dial(t.Context(), target)
	wantFinding(t, err, name, text)
}

func TestRunKeepsWordsAndStreams(t *testing.T) {
	s, d, _ := setUp(t)
	conn := dial(t, d, s.target())
	if conn.OS != "linux" || conn.Arch != runtime.GOARCH {
		t.Errorf("the platform is %s/%s", conn.OS, conn.Arch)
	}
	words := []string{"", "a b", "it's", `"$HOME"`, "`id`", "*", "two\nlines", `\`, "a=b", "~", "; exit 3", "é"}
	if got := string(must(conn.Output(t.Context(), append([]string{"printf", `%s|`}, words...)...))); got != strings.Join(words, "|")+"|" {
		t.Errorf("the words arrive as %q", got)
	}
	var stdout bytes.Buffer
	err := conn.Run(t.Context(), Command{Args: []string{"sh", "-c", "cat; echo no >&2; exit 7"}, Stdin: strings.NewReader("in"), Stdout: &stdout})
	if exit, ok := errors.AsType[*ExitError](err); !ok || exit.Status != 7 || exit.Stderr != "no" || stdout.String() != "in" {
		t.Errorf("got %v and %q", err, &stdout)
	}
}

// firstWrite calls a function when a command first prints.
type firstWrite func()

func (f firstWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// relayingSudo stays the leader of the process group, and passes SIGTERM on, as sudo does.
const relayingSudo = `#!/bin/sh
shift 2; exec 3<&0
"$@" <&3 & command=$!
trap 'sleep 0.1; kill $command; wait $command' TERM
wait $command
`

func TestCancelSendsTheCommandOneSignal(t *testing.T) {
	for _, uid := range []string{"0", "1000"} {
		t.Run("as user "+uid, func(t *testing.T) {
			s, d, _ := setUp(t)
			write(t, s.bin+"/id", "#!/bin/sh\necho "+uid+"\n")
			write(t, s.bin+"/sudo", relayingSudo)
			ctx, cancel := context.WithCancel(t.Context())
			log := t.TempDir() + "/log"
			const script = `trap 'echo signal >>"$0"; left=5' TERM; left=100; echo started
				while [ $((left -= 1)) -gt 0 ]; do sleep 0.1; done; echo tidied >>"$0"; exit 1`
			err := dial(t, d, s.target()).Run(ctx, Command{Args: []string{"sh", "-c", script, log}, Stdout: firstWrite(cancel)})
			got, _ := os.ReadFile(log)
			if !errors.Is(err, context.Canceled) || string(got) != "signal\ntidied\n" {
				t.Errorf("got %v and %q", err, got)
			}
		})
	}
}

func TestACommandOutlivesItsConnection(t *testing.T) {
	s, d, _ := setUp(t)
	conn := dial(t, d, s.target())
	ctx, cancel := context.WithCancel(t.Context())
	mark := t.TempDir() + "/finished"
	// The input ends when the connection does.
	const script = `echo started; cat; sleep 0.3; touch "$0"`
	input, more := io.Pipe()
	defer more.Close()
	err := conn.Run(ctx, Command{Args: []string{"sh", "-c", script, mark}, Stdin: input, Stdout: firstWrite(func() { _ = conn.Close() })})
	cancel()
	wantFinding(t, err, "SSHConnection", "is lost")
	err = wait.Until(t.Context(), time.Minute, func(context.Context) error {
		_, err := os.Stat(mark)
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

func TestAProxyCommandOutlivesCtrlC(t *testing.T) {
	output, err := proxyCommand(`sh -c 'kill -INT $$; echo alive'`).Output()
	if err != nil || string(output) != "alive\n" {
		t.Errorf("got %q and %v", output, err)
	}
}

func TestSudo(t *testing.T) {
	s, d, _ := setUp(t)
	write(t, s.bin+"/id", "#!/bin/sh\necho 1000\n")
	write(t, s.bin+"/sudo", "#!/bin/sh\necho 'sudo: a password is required' >&2; exit 1\n")
	wantRefused(t, d, s.target(), "SSHSudo", "a password is required")
	write(t, s.bin+"/sudo", "#!/bin/sh\nshift 2; AS=root exec \"$@\"\n")
	if got := string(must(dial(t, d, s.target()).Output(t.Context(), "printenv", "AS"))); got != "root\n" {
		t.Errorf("the command ran as %q", got)
	}
}

func TestHostKeys(t *testing.T) {
	s, d, key := setUp(t)
	file := d.Home + "/.ssh/known_hosts"
	write(t, file, "# no newline")
	wantRefused(t, d, s.target(), "SSHHostKey", ssh.FingerprintSHA256(s.hostKey.PublicKey()))
	d.Accept = func(HostKey) bool { return false }
	wantRefused(t, d, s.target(), "SSHHostKey", "is not in "+file)

	asked := 0
	d.Accept = func(HostKey) bool { asked++; return true }
	dial(t, d, s.target())
	dial(t, d, s.target())
	if got := string(must(os.ReadFile(file))); asked != 1 || got != "# no newline\n"+s.knownLine() {
		t.Errorf("asked %d times, and the file has %q", asked, got)
	}

	write(t, file, knownhosts.Line([]string{s.address}, newKey().PublicKey()))
	wantRefused(t, d, s.target(), "SSHHostKey", "has changed")
	write(t, file, "@revoked "+s.knownLine())
	wantRefused(t, d, s.target(), "SSHHostKey", "revoked")
	if asked != 1 || s.logins.Load() != 2 {
		t.Errorf("asked %d times, with %d logins", asked, s.logins.Load())
	}

	// Only the host's second key is known, and under a hashed name.
	second := must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))))
	other := newServer(t, key.PublicKey(), second)
	write(t, file, knownhosts.Line([]string{knownhosts.HashHostname(knownhosts.Normalize(other.address))}, second.PublicKey()))
	dial(t, &Dialer{Home: d.Home}, other.target())
}

func TestKnownHostsFileNoneIsNoFile(t *testing.T) {
	s, d, _ := setUp(t)
	t.Chdir(t.TempDir())
	write(t, d.Home+"/.ssh/config", "UserKnownHostsFile none\n")
	asked := 0
	d.Accept = func(HostKey) bool { asked++; return true }
	dial(t, d, s.target())
	if made := must(os.ReadDir(".")); asked != 1 || len(made) > 0 {
		t.Errorf("asked %d times, and made %v", asked, made)
	}
}

func TestKeys(t *testing.T) {
	s, d, key := setUp(t)
	path := d.Home + "/.ssh/id_ed25519"
	write(t, path, newKey().pem())
	wantRefused(t, d, s.target(), "SSHAuth", "offered "+path)
	wantRefused(t, d, Target{Address: "127.0.0.1", Port: s.port, KeyPath: "~/none"}, "SSHAuth", d.Home+"/none")

	write(t, path, string(pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(key.private, "", []byte("open"))))))
	wantRefused(t, d, s.target(), "SSHAuth", "needs its passphrase")
	asked := 0
	d.Passphrase = func(string) ([]byte, error) { asked++; return []byte("open"), nil }
	dial(t, d, s.target())
	dial(t, d, s.target())
	if asked != 1 {
		t.Errorf("the passphrase was asked for %d times", asked)
	}

	// The right key is the agent's last, beyond the six that a server lets one try.
	keys := agent.NewKeyring()
	for _, held := range []testKey{newKey(), newKey(), newKey(), newKey(), newKey(), newKey(), newKey(), key} {
		if err := keys.Add(agent.AddedKey{PrivateKey: held.private}); err != nil {
			t.Fatal(err)
		}
	}
	listener := must(net.Listen("unix", filepath.Join(t.TempDir(), "agent")))
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = agent.ServeAgent(keys, conn)
		}
	}()
	t.Setenv("SSH_AUTH_SOCK", listener.Addr().String())
	dial(t, &Dialer{Home: d.Home}, s.target())
}

func TestConfigAndJumpHosts(t *testing.T) {
	s, d, key := setUp(t)
	own := newKey()
	outer, inner := newServer(t, own.PublicKey()), newServer(t, key.PublicKey())
	write(t, d.Home+"/keys/gate", own.pem())
	write(t, d.Home+"/.ssh/known_hosts", s.knownLine()+outer.knownLine()+inner.knownLine())
	write(t, d.Home+"/.ssh/config", fmt.Sprintf(`
Match exec "false"
  User never
Host node*
  Port %d
  User deploy
  ProxyJump gate,hop@%s
Host gate
  Port %d
  IdentityFile ~/keys/%%n
Host circle
  ProxyJump circle
Host piped
  ProxyCommand sh -c "echo no way to %%h >&2"
Host *
  HostName 127.0.0.1
`, s.port, inner.address, outer.port))

	first := dial(t, d, Target{Address: "node0", User: "admin"})
	var all sync.WaitGroup
	for i := range 12 {
		all.Go(func() {
			if conn, err := d.Dial(t.Context(), Target{Address: fmt.Sprint("node", i)}); err != nil {
				t.Error(err)
			} else {
				_ = conn.Close()
			}
		})
	}
	all.Wait()
	must(first.Output(t.Context(), "true"))
	if users := slices.Compact(s.recorded(&s.users)); !slices.Equal(users, []string{"admin", "deploy"}) ||
		!slices.Equal(inner.recorded(&inner.users), []string{"hop"}) || outer.logins.Load() != 1 {
		t.Errorf("logins: %v, through %v and %d", users, inner.recorded(&inner.users), outer.logins.Load())
	}
	wantRefused(t, d, Target{Address: "circle"}, "SSHConfig", "circle")
	wantRefused(t, d, Target{Address: "piped"}, "SSHUnreachable", "no way to 127.0.0.1")
	wantRefused(t, d, Target{Address: "node", ProxyJump: "a:b"}, "SSHConfig", `"a:b"`)
	wantRefused(t, &Dialer{Home: d.Home}, Target{Address: "node", ProxyJump: outer.address}, "SSHAuth", "on the way to node")
}

func TestSilentHosts(t *testing.T) {
	s, d, _ := setUp(t)
	conn := dial(t, d, s.target())
	go conn.link.watch(50 * time.Millisecond)
	err := conn.Run(t.Context(), Command{Args: []string{"echo"}, Stdout: firstWrite(func() { s.frozen.Store(true) })})
	if err == nil {
		_, err = conn.Output(t.Context(), "true")
	}
	wantFinding(t, err, "SSHConnection", "stopped answering")
	wantRefused(t, &Dialer{Home: d.Home, Timeout: 100 * time.Millisecond}, s.target(), "SSHUnreachable", "no answer within 100ms")

	closed := must(net.Listen("tcp", "127.0.0.1:0"))
	_ = closed.Close()
	wantRefused(t, d, Target{Address: "127.0.0.1", Port: closed.Addr().(*net.TCPAddr).Port}, "SSHUnreachable", "refused")
}

func TestUpload(t *testing.T) {
	s, d, _ := setUp(t)
	conn, dir := dial(t, d, s.target()), t.TempDir()+"/it's new"
	content := bytes.Repeat([]byte("secret\x00\n"), 1<<17)
	file := Bytes(dir+"/a file", 0o600, content)
	if !must(conn.Upload(t.Context(), file)) || must(conn.Upload(t.Context(), file)) {
		t.Error("it should be sent the first time alone")
	}
	if file.Mode = 0o755; !must(conn.Upload(t.Context(), file)) || must(os.Stat(file.Path)).Mode() != 0o755 {
		t.Error("the mode was not changed")
	}
	cut := Bytes(file.Path, 0o600, []byte("the whole"))
	cut.Open = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("the")), nil }
	_, err := conn.Upload(t.Context(), cut)
	wantFinding(t, err, "SSHUpload", "checksum")
	if !bytes.Equal(must(os.ReadFile(file.Path)), content) || len(must(os.ReadDir(dir))) != 1 {
		t.Error("a failed upload left a trace")
	}
	write(t, s.bin+"/openssl", "#!/bin/sh\nexit 127\n")
	if local := must(LocalFile(file.Path, file.Path, 0o755)); !must(conn.has(t.Context(), local)) {
		t.Error("a file differs from itself")
	}
	if lines := strings.Join(s.recorded(&s.lines), "\n"); strings.Contains(lines, "secret") || strings.Contains(lines, file.SHA256) {
		t.Errorf("the command lines tell of the content:\n%s", lines)
	}
}

func TestDialThrough(t *testing.T) {
	s, d, _ := setUp(t)
	through := must(dial(t, d, s.target()).DialContext(t.Context(), "tcp", s.address))
	defer through.Close()
	if greeting := must(io.ReadAll(io.LimitReader(through, 7))); string(greeting) != "SSH-2.0" {
		t.Errorf("got %q", greeting)
	}
	if err := through.SetDeadline(time.Now()); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(through); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past its deadline, a read gave %v", err)
	}
}

func TestWhatALoginPrintsIsNoOutput(t *testing.T) {
	stream := strings.Repeat("Welcome {friend}\n", 200) + "no newline" + outputMark + " 4321\n{}\n"
	for size := 1; size <= len(stream); size = size*2 + 1 {
		var got bytes.Buffer
		output := newFramed(&got)
		for chunk := range slices.Chunk([]byte(stream), size) {
			must(output.Write(chunk))
		}
		if got.String() != "{}\n" || <-output.pid != 4321 {
			t.Errorf("in chunks of %d: %q", size, &got)
		}
	}
}

func TestAMachineKeepsItsKeyAtAnotherAddress(t *testing.T) {
	s, first, key := setUp(t)
	other := newServer(t, key.PublicKey())
	file := first.Home + "/.ssh/known_hosts"
	dialer := func() *Dialer { return &Dialer{Home: first.Home, SeenKeys: first.Home + "/seen"} }
	as := func(identity string, at *server) Target {
		target := at.target()
		target.Identity = identity
		return target
	}
	listedAt := func(address string, of *server) string {
		return knownhosts.Line([]string{address}, of.hostKey.PublicKey()) + "\n"
	}
	write(t, file, s.knownLine()+other.knownLine())
	dial(t, dialer(), as("cp1", s))
	dial(t, dialer(), as("w1", other))

	write(t, file, listedAt("old.example", s))
	dial(t, dialer(), as("cp1", s))
	wantRefused(t, dialer(), as("cp2", s), "SSHHostKey", "is not in "+file)

	// The two have swapped addresses. Neither may pose as the other.
	swapped := listedAt(other.address, s) + listedAt(s.address, other)
	write(t, file, swapped)
	dial(t, dialer(), as("cp1", s))
	dial(t, dialer(), as("w1", other))
	wantRefused(t, dialer(), as("cp1", other), "SSHHostKey", "has changed")
	if got := string(must(os.ReadFile(file))); got != swapped {
		t.Errorf("known_hosts has become %q", got)
	}

	// The notes trust no key that the user has stopped trusting.
	write(t, file, "")
	wantRefused(t, dialer(), as("cp1", s), "SSHHostKey", "is not in "+file)
	write(t, file, listedAt("old.example", s)+"@revoked "+listedAt("old.example", s))
	wantRefused(t, dialer(), as("cp1", s), "SSHHostKey", "revoked")
}
