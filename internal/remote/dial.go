package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"slipway/internal/finding"
)

// Unreachable is the name of the finding for a host that does not answer.
const Unreachable = "SSHUnreachable"

const defaultTimeout = 8 * time.Second

// Dialer opens connections, any number at once. Hosts behind one jump host share the connection to it.
type Dialer struct {
	// Home holds .ssh. The default is the user's.
	Home string
	// Accept is asked about a host's key that is not known, one at a time. Nil refuses all. A changed key is always refused.
	Accept func(HostKey) bool
	// SeenKeys is a file in which the key of each Target's Identity is noted. Without one, a host is known only by its address.
	SeenKeys string
	// Passphrase is asked once for each locked key, and only when no other key was let in. It may be nil.
	Passphrase func(path string) ([]byte, error)
	// SudoPassword is for the hosts whose sudo wants one. It travels only on a command's input.
	SudoPassword string
	// Timeout bounds each login. A connection that has been silent for twice as long is dead. The default is 8 seconds.
	Timeout time.Duration
	// DialContext opens the first hop. The default is this machine's network.
	DialContext func(ctx context.Context, network, address string) (net.Conn, error)

	prepare sync.Once
	openSSH openSSH
	known   knownFiles
	seen    seenKeys
	// files counts what the open connections take of this process's limit.
	files  atomic.Int32
	asking sync.Mutex
	sudo   sudoTrial
	// narrow has narrowLogins places, and agentTurns has wholeAgent.
	narrow, agentTurns *semaphore.Weighted

	mu       sync.Mutex
	unlocked map[string]ssh.Signer
	jumps    map[string]*jump
}

// jump is the connection to a jump host, which lasts as long as it has users.
type jump struct {
	open  func() (*link, error)
	users int
}

func (d *Dialer) timeout() time.Duration { return cmp.Or(d.Timeout, defaultTimeout) }

// Dial logs in, and makes sure that commands can run as root.
func (d *Dialer) Dial(ctx context.Context, target Target) (*Conn, error) {
	d.prepare.Do(func() {
		d.unlocked, d.jumps = map[string]ssh.Signer{}, map[string]*jump{}
		d.narrow, d.agentTurns = semaphore.NewWeighted(narrowLogins), semaphore.NewWeighted(wholeAgent)
		d.openSSH, d.known.read = findOpenSSH(d.Home), map[string]*knownFile{}
	})
	l, err := d.openSSH.resolve(ctx, target, 0)
	if err != nil {
		return nil, err
	}
	conn := &Conn{name: l.name, dialer: d, login: l}
	if err := conn.greet(ctx, l.user); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (d *Dialer) open(ctx context.Context, l *login) (*link, error) {
	dial, leave := dialFunc(new(net.Dialer).DialContext), func() {}
	if d.DialContext != nil {
		dial = d.DialContext
	}
	if l.command != "" {
		dial = func(context.Context, string, string) (net.Conn, error) {
			through, err := dialCommand(l.command)
			if err != nil {
				return nil, err
			}
			return through, nil
		}
	}
	if l.via != nil {
		via, release, err := d.share(ctx, l.via)
		if err != nil {
			if cause, ok := errors.AsType[finding.Finding](err); ok {
				cause.Summary = "on the way to " + l.name + ": " + cause.Summary
				return nil, cause
			}
			return nil, err
		}
		dial, leave = via.client.DialContext, release
	}
	opened, err := d.logIn(ctx, l, dial)
	if err != nil {
		leave()
		return nil, err
	}
	go func() {
		opened.watch(d.timeout())
		leave()
	}()
	return opened, nil
}

func (d *Dialer) share(ctx context.Context, l *login) (via *link, release func(), err error) {
	d.mu.Lock()
	shared := d.jumps[l.route()]
	if shared == nil {
		shared = &jump{open: sync.OnceValues(func() (*link, error) { return d.open(ctx, l) })}
		d.jumps[l.route()] = shared
	}
	shared.users++
	d.mu.Unlock()
	via, err = shared.open()
	release = func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if shared.users--; shared.users == 0 {
			delete(d.jumps, l.route())
			if via != nil {
				_ = via.client.Close()
			}
		}
	}
	if err != nil {
		release()
	}
	return via, release, err
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// logIn tries anew after each answer of the user's.
func (d *Dialer) logIn(ctx context.Context, l *login, dial dialFunc) (*link, error) {
	var accepted ssh.PublicKey
	for {
		opened, locked, err := d.handshake(ctx, l, dial, accepted)
		if unknown, ok := errors.AsType[unknownKey](err); ok {
			if err := d.consent(l, unknown.key); err != nil {
				return nil, err
			}
			accepted = unknown.key
			continue
		}
		unlocked := false
		for i := 0; i < len(locked) && !unlocked; i++ {
			var failed error
			if unlocked, failed = d.unlock(locked[i]); failed != nil {
				return nil, failed
			}
		}
		if !unlocked {
			return opened, err
		}
	}
}

// handshake also returns the locked keys, when those that it offered were refused.
// The accepted key counts apart from known_hosts, which may be /dev/null.
func (d *Dialer) handshake(parent context.Context, l *login, dial dialFunc, accepted ssh.PublicKey) (*link, []string, error) {
	limit := max(d.timeout(), l.timeout)
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	clock := &loginClock{timer: time.AfterFunc(limit, cancel), limit: limit}
	defer clock.timer.Stop()
	known := d.knownKeysOf(l)
	ring, err := d.keyring(ctx, l, clock)
	if err != nil {
		return nil, nil, err
	}
	defer ring.close()
	if l.command != "" || slices.ContainsFunc(ring.signers, isSecurityKey) {
		release, err := clock.queue(parent, d.narrow, 1)
		if err != nil {
			return nil, nil, err
		}
		defer release()
	}

	unreachable := func(err error) error {
		if parent.Err() != nil {
			return parent.Err()
		} else if ctx.Err() != nil {
			err = fmt.Errorf("no answer within %s", limit)
		}
		return finding.Errorf(Unreachable, "cannot reach %s by SSH at %s", l.name, l.address).Quoting(err.Error()).
			Next("check that the host is up, that sshd listens there, and that no firewall is in the way")
	}
	raw, err := dial(ctx, "tcp", l.address)
	if err != nil {
		return nil, nil, unreachable(err)
	}
	opened := &link{Conn: raw}
	var shown atomic.Pointer[ssh.PublicKey] // each new exchange of keys shows it again
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, channels, requests, err := ssh.NewClientConn(opened, l.knownAs, &ssh.ClientConfig{
		User: l.user, Auth: []ssh.AuthMethod{ssh.PublicKeys(ring.signers...)}, HostKeyAlgorithms: known.algorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			shown.Store(new(plainKey(key)))
			if err := l.refuseRevoked(ctx, key); err != nil {
				return err
			}
			if sameKey(plainKey(key), accepted) {
				return nil
			}
			return known.check(key)
		},
	})
	if stop() && err == nil {
		opened.client = ssh.NewClient(conn, channels, requests)
		d.noteSeen(l, *shown.Load())
		return opened, nil, nil
	}
	_ = raw.Close()
	if unknown, ok := errors.AsType[unknownKey](err); ok {
		return nil, nil, unknown
	}
	if refused, ok := errors.AsType[finding.Finding](err); ok {
		return nil, nil, refused
	}
	if clock.awaitsAgent && ctx.Err() != nil && parent.Err() == nil {
		return nil, nil, finding.Errorf(authFinding, "the agent did not sign the login to %s within %s", l.name, touchTimeout).
			Next("run the command again, and touch the key or confirm its use, once for each host")
	}
	// The library has no type for a refusal, nor for a server that hangs up after too many keys.
	if err == nil || !strings.Contains(err.Error(), "authenticat") {
		if through, ok := raw.(*piped); ok && err != nil {
			err = through.explain(err)
		}
		return nil, nil, unreachable(err)
	}
	if len(ring.notes) == 0 {
		ring.notes = []string{"there is no agent, and no key at " + strings.Join(l.keys, ", ")}
	}
	return nil, ring.locked, finding.Errorf(authFinding, "%s lets in no key of ours as the user %s", l.name, l.user).Quoting(ring.notes...).
		Next("name the right user and key, or add the key to that user's authorized_keys; passwords are not used")
}
