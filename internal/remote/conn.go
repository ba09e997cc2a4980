package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"slipway/internal/finding"
	"slipway/internal/shell"
)

// stopPatience is how long a cancelled command has to tidy up before its streams are closed.
const stopPatience = 5 * time.Second

// Conn is a host that is logged in to. Its methods may run side by side.
type Conn struct {
	// OS and Arch have Go's names, such as linux and arm64.
	OS, Arch string

	name   string
	dialer *Dialer
	login  *login
	sudo   bool
	// gzip reports that the host has the program.
	gzip bool

	mu sync.Mutex
	// link is nil while the connection is idle and not kept.
	link         *link
	users        int
	kept, closed bool
}

// Command is a program to run as root. Other users of the host can see Args: secrets belong on Stdin.
type Command struct {
	Args   []string
	Stdin  io.Reader
	Stdout io.Writer
}

// ExitError is a command that ran and failed.
type ExitError struct {
	Host, Program string
	// Status is 128 and the signal's number for a command that was killed.
	Status int
	// Stderr is the end of its standard error.
	Stderr string
}

func (e *ExitError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%s failed on %s with status %d: %s", e.Program, e.Host, e.Status, e.Stderr), ": ")
}

// Platform is OS and Arch.
func (c *Conn) Platform() (system, arch string) { return c.OS, c.Arch }

// greet learns the platform, and whether root is reached through sudo.
func (c *Conn) greet(ctx context.Context, user string) error {
	_, release, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	output, err := c.Output(ctx, "sh", "-c", "uname -sm; id -u; command -v gzip || true")
	if _, ran := errors.AsType[*ExitError](err); err != nil && !ran {
		return err
	}

	words := strings.Fields(string(output))
	if err != nil || len(words) < 3 || words[0] != "Linux" {
		return finding.Errorf("SSHPlatform", "%s gives the user %s no Linux shell", c.name, user).Quoting(fmt.Sprint(cmp.Or(err, errors.New(strings.Join(words, " "))))).
			Next("name a Linux host, and a user who may run commands")
	}
	machine, uid := words[1], words[2]
	c.gzip = len(words) > 3
	c.OS, c.Arch = "linux", cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine], machine)
	if c.sudo = uid != "0"; !c.sudo {
		return nil
	}
	_, err = c.Output(ctx, "true")
	if refused, ok := errors.AsType[*ExitError](err); ok {
		return finding.Errorf("SSHSudo", "the user %s cannot use sudo on %s without a password", user, c.name).Quoting(refused.Stderr).
			Next("log in as root, or put `%s ALL=(ALL) NOPASSWD: ALL` in /etc/sudoers.d", user)
	}
	return err
}

// Run runs a command to its end. Cancelling sends it SIGTERM.
func (c *Conn) Run(ctx context.Context, command Command) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	link, release, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	session, err := link.client.NewSession()
	if err != nil {
		return c.lost(link, err)
	}
	defer session.Close()
	var stderr tail
	stdout := &framed{to: cmp.Or[io.Writer](command.Stdout, io.Discard)}
	session.Stdin, session.Stdout, session.Stderr = command.Stdin, stdout, &stderr
	line := shell.Quote(command.Args...)
	if c.sudo {
		line = "sudo -n -- " + line
	}
	if err := session.Start("echo " + outputMark + "; exec " + line); err != nil {
		return c.lost(link, err)
	}
	defer context.AfterFunc(ctx, func() {
		_ = session.Signal(ssh.SIGTERM)
		time.AfterFunc(stopPatience, func() { _ = session.Close() })
	})()
	err = session.Wait()
	exit, exited := errors.AsType[*ssh.ExitError](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case exited:
		return &ExitError{Host: c.name, Program: command.Args[0], Status: exit.ExitStatus(), Stderr: strings.TrimSpace(string(stderr))}
	}
	return c.lost(link, err)
}

// Output is Run for a command with no input and little output.
func (c *Conn) Output(ctx context.Context, args ...string) ([]byte, error) {
	var stdout bytes.Buffer
	err := c.Run(ctx, Command{Args: args, Stdout: &stdout})
	return stdout.Bytes(), err
}

// DialContext connects from the host. Its sshd must allow TCP forwarding.
func (c *Conn) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	link, _, err := c.acquire(ctx) // only a few hosts are dialled from, and those stay open
	if err != nil {
		return nil, err
	}
	conn, err := link.client.DialContext(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("%s from %s: %w", address, c.name, err)}
	}
	return conn, nil
}

func (c *Conn) lost(link *link, cause error) error {
	if link != nil && link.dead.Load() {
		cause = errors.New("it has stopped answering")
	}
	return finding.Errorf("SSHConnection", "the SSH connection to %s is lost", c.name).Quoting(cause.Error()).
		Next("once the host is back, run the same command again")
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 2048
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(p), nil
}

// outputMark comes before a command's own output. The login shell's start-up files may print anything ahead of it.
const outputMark = "slipway-output-begins"

// framed passes on what follows the mark.
type framed struct {
	to    io.Writer
	noise tail
	begun bool
}

func (f *framed) Write(p []byte) (int, error) {
	own := p
	if !f.begun {
		if _, own, f.begun = bytes.Cut(append(f.noise, p...), []byte(outputMark+"\n")); !f.begun {
			return f.noise.Write(p)
		}
	}
	if len(own) == 0 {
		return len(p), nil
	}
	_, err := f.to.Write(own)
	return len(p), err
}
