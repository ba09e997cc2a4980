package remote

import (
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// link is an SSH connection that closes itself when its host falls silent. TCP alone would take many minutes.
type link struct {
	net.Conn
	client *ssh.Client
	// heard is set by any byte from the host: on a slow line, the answer to a keepalive waits behind an upload.
	heard atomic.Bool
	dead  atomic.Bool
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if n > 0 {
		l.heard.Store(true)
	}
	return n, err
}

// watch returns when the connection has ended, which it brings about after twice the timeout of silence.
func (l *link) watch(timeout time.Duration) {
	const allowed = 4
	ended := make(chan struct{})
	go func() {
		_ = l.client.Wait()
		close(ended)
	}()
	ticker := time.NewTicker(2 * timeout / allowed)
	defer ticker.Stop()
	for missed := 0; missed < allowed; {
		select {
		case <-ended:
			return
		case <-ticker.C:
		}
		if missed++; l.heard.Swap(false) {
			missed = 0
			go func() { _, _, _ = l.client.SendRequest("keepalive@openssh.com", true, nil) }()
		}
	}
	l.dead.Store(true)
	_ = l.Close()
}
