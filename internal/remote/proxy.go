package remote

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os/exec"
	"time"
)

// piped is a connection through a ProxyCommand's standard input and output.
type piped struct {
	// Conn is one end of a pipe in memory, which gives it deadlines and addresses.
	net.Conn
	cmd   *exec.Cmd
	ended chan struct{}
	// complaint may be read once it has ended.
	complaint tail
}

func dialCommand(line string) (*piped, error) {
	ours, theirs := net.Pipe()
	p := &piped{Conn: ours, cmd: proxyCommand(line), ended: make(chan struct{})}
	input, err := p.cmd.StdinPipe()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = theirs, &p.complaint, time.Second
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start its ProxyCommand: %w", err)
	}
	go func() {
		_, _ = io.Copy(input, theirs)
		_ = input.Close()
	}()
	go func() {
		_ = p.cmd.Wait() // the login reports a connection that ends
		close(p.ended)
		_ = theirs.Close()
	}()
	return p, nil
}

func (p *piped) Close() error {
	err := p.Conn.Close()
	_ = p.cmd.Process.Kill() // it may have ended
	return err
}

// explain adds what the command said to the error of a connection that has been closed.
func (p *piped) explain(err error) error {
	if <-p.ended; len(p.complaint) == 0 {
		return err
	}
	return fmt.Errorf("its ProxyCommand says: %s", bytes.TrimSpace(p.complaint))
}
