package remote

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700)); err != nil {
		t.Fatal(err)
	}
}

type testKey struct {
	ssh.Signer
	private ed25519.PrivateKey
}

func newKey() testKey {
	_, private, _ := ed25519.GenerateKey(nil)
	return testKey{must(ssh.NewSignerFromKey(private)), private}
}

func (k testKey) pem() string {
	return string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(k.private, ""))))
}

// server is an sshd on loopback that runs commands with this machine's sh. Its id and sudo are scripts in bin.
type server struct {
	address string
	port    int
	hostKey testKey
	bin     string
	logins  atomic.Int32
	// frozen makes it swallow all that it is sent, as a host without power does.
	frozen atomic.Bool

	mu    sync.Mutex
	users []string
	lines []string
}

func newServer(t *testing.T, allowed ssh.PublicKey, moreHostKeys ...ssh.Signer) *server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	s := &server{address: listener.Addr().String(), port: listener.Addr().(*net.TCPAddr).Port, hostKey: newKey(), bin: t.TempDir()}
	write(t, s.bin+"/id", "#!/bin/sh\necho 0\n")
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if certificate, ok := key.(*ssh.Certificate); !sameKey(key, allowed) && (!ok || !sameKey(certificate.SignatureKey, allowed)) {
			return nil, errors.New("refused")
		}
		return nil, nil
	}}
	for _, key := range append(moreHostKeys, s.hostKey) {
		config.AddHostKey(key)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(freezable{conn, &s.frozen}, config)
		}
	}()
	return s
}

type freezable struct {
	net.Conn
	frozen *atomic.Bool
}

func (f freezable) Write(p []byte) (int, error) {
	if f.frozen.Load() {
		return len(p), nil
	}
	return f.Conn.Write(p)
}

func (s *server) target() Target { return Target{Address: "127.0.0.1", Port: s.port} }

func (s *server) knownLine() string {
	return knownhosts.Line([]string{s.address}, s.hostKey.PublicKey()) + "\n"
}

func (s *server) record(into *[]string, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*into = append(*into, text)
}

func (s *server) recorded(from *[]string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *from
}

func (s *server) serve(raw net.Conn, config *ssh.ServerConfig) {
	conn, channels, requests, err := ssh.NewServerConn(raw, config)
	if err != nil {
		return
	}
	s.logins.Add(1)
	s.record(&s.users, conn.User())
	go ssh.DiscardRequests(requests)
	for wanted := range channels {
		if wanted.ChannelType() == "direct-tcpip" {
			go forward(wanted)
		} else if channel, requests, err := wanted.Accept(); err == nil {
			go s.session(channel, requests)
		}
	}
}

func forward(wanted ssh.NewChannel) {
	var to struct {
		Host     string
		Port     uint32
		From     string
		FromPort uint32
	}
	_ = ssh.Unmarshal(wanted.ExtraData(), &to)
	conn, err := net.Dial("tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	if err != nil {
		_ = wanted.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	channel, requests, _ := wanted.Accept()
	go ssh.DiscardRequests(requests)
	go func() {
		_, _ = io.Copy(conn, channel)
		_ = conn.Close()
	}()
	_, _ = io.Copy(channel, conn)
	_ = channel.Close()
}

func (s *server) session(channel ssh.Channel, requests <-chan *ssh.Request) {
	var cmd *exec.Cmd
	for request := range requests {
		if request.Type == "signal" { // ignored, as OpenSSH before 9.8 does for root
			continue
		}
		var payload struct{ Line string }
		_ = ssh.Unmarshal(request.Payload, &payload)
		s.record(&s.lines, payload.Line)
		cmd = exec.Command("sh", "-c", payload.Line)
		cmd.Env, cmd.SysProcAttr = []string{"PATH=" + s.bin + ":/usr/bin:/bin"}, &syscall.SysProcAttr{Setpgid: true}
		cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
		stdin := must(cmd.StdinPipe())
		_ = request.Reply(cmd.Start() == nil, nil)
		go func() {
			_, _ = io.Copy(stdin, channel)
			_ = stdin.Close()
		}()
		go func() {
			_ = cmd.Wait()
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(cmd.ProcessState.ExitCode())}))
			_ = channel.Close()
		}()
	}
}
