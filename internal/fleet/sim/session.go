package sim

import (
	"context"
	"errors"
	"hash/fnv"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/kube"
	"slipway/internal/remote"
)

// session is one run of the operator's slipway.
type session struct {
	w      *world
	cancel context.CancelFunc
	killed bool
	// ignored are the checks that the operator has told it to ignore.
	ignored []string
	// gated reports that its file has gates.
	gated bool

	// calls are those so far. The fault, if any, strikes at one of them.
	calls []call
	fault Fault
	// struckAt is when the fault struck, and lookedAt when the fleet last asked a host about etcd's members.
	// probedAt is when it last found an API server ready.
	struckAt, lookedAt, probedAt time.Time
	// deleted is a host whose etcd data it has deleted.
	deleted string
	// archive is the backup that a host has sent.
	archive backup
	// handed are the backups that a leaving host has sent.
	handed []backup
	// dialled has the times of the connections that have reached each host's firewall.
	dialled map[*machine][]time.Time
	// holds end the sessions that hold the fleet's lock.
	holds map[*machine]context.CancelFunc
}

// call is a task for a host, or a request to the API through it.
type call struct {
	host, what string
	// changes reports that it changed the model, and steps in how many steps.
	changes bool
	steps   int
}

// asked reports whether a host has been sent a task of this kind.
func (s *session) asked(m *machine, task agent.Task) bool {
	return slices.ContainsFunc(s.calls, func(made call) bool { return made.host == m.name && made.what == describe(task) })
}

// kill ends the process, which then cannot even clean up. What a host has begun goes on to its end.
func (s *session) kill() {
	s.killed = true
	s.cancel()
}

func (s *session) dropHolds(m *machine) {
	if drop := s.holds[m]; drop != nil {
		drop()
	}
}

// latency differs from call to call, so that calls which start together arrive in the same order in every run.
func latency(host, what string) time.Duration {
	sum := fnv.New32a()
	_, _ = io.WriteString(sum, host+what)
	return 100*time.Millisecond + time.Duration(sum.Sum32())%(200*time.Millisecond)
}

func (s *session) dial(ctx context.Context, target remote.Target) (engine.Conn, error) {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	m := s.w.withAddress(target.Address)
	s.w.sleep(latency(m.name, "login"))
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	refused := s.firewallRefuses(m)
	if refused || !m.up() {
		if !refused {
			s.w.sleep(5 * time.Second)
		}
		return nil, finding.Errorf(remote.Unreachable, "cannot reach %s over SSH", m.name).
			Next("check that the host is up, that sshd listens there, and that no firewall is in the way")
	}
	return &conn{session: s, m: m, boot: m.boot}, nil
}

// conn is an SSH connection. It ends with the boot in which it was made.
type conn struct {
	session *session
	m       *machine
	boot    int
}

func (c *conn) Platform() (system, arch string) { return runtime.GOOS, runtime.GOARCH }

func (c *conn) Close() error { return nil }

func (c *conn) API(kubeconfig []byte, server string) (*kube.Client, error) {
	admin := keyringIn(kubeconfig)
	if admin == (keyring{}) {
		return nil, errors.New("the kubeconfig is not valid")
	}
	return kube.StandIn(server, apiRoute{conn: c, server: server, admin: admin}), nil
}

func (c *conn) alive() bool { return c.m.up() && c.m.boot == c.boot }

// errLost is the error of a connection, where all others are the host's own answers.
type errLost struct{ finding.Finding }

func (e errLost) Unwrap() error { return e.Finding }

func (c *conn) lost() error {
	return errLost{finding.Errorf("SSHConnection", "the SSH connection to %s is lost", c.m.name).
		Next("once the host is back, run the same command again")}
}

// call has the host serve one call, and lets the session's fault strike if its time has come.
func (c *conn) call(ctx context.Context, what string, serve func(*task) error) error {
	s, w := c.session, c.session.w
	if strings.Contains(what, "/secrets/") {
		what = what[:strings.LastIndex(what, "/")] // a token's name is random
	}
	what = testNamespace.ReplaceAllString(what, "test")
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sleep(latency(c.m.name, what))
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.killed {
		return context.Canceled
	}

	number := len(s.calls)
	s.calls = append(s.calls, call{host: c.m.name, what: what})
	t := &task{w: w, m: c.m, conn: c, what: what}
	if s.fault.Kind != "" && s.fault.Call == number {
		t.fault = s.fault
		t.fault.strikeBefore(t)
	}
	if s.killed {
		return context.Canceled
	}
	if !c.alive() {
		w.sleep(2 * time.Second)
		return c.lost()
	}

	err := serve(t)
	w.settle()
	s.calls[number].changes, s.calls[number].steps = t.changes, t.stepsDone
	t.report(err)
	answered := t.fault.strikeAfter(t)
	switch {
	case s.killed:
		return context.Canceled
	case !answered || !c.alive():
		return c.lost()
	}
	return err
}

// hold keeps the fleet's lock until the operator closes its input, or the host goes down.
func (c *conn) hold(ctx context.Context, input io.Reader, granted func()) error {
	held, drop := context.WithCancel(ctx)
	defer drop()
	err := c.call(ctx, "hold", func(*task) error {
		c.session.holds[c.m] = drop
		return nil
	})
	if err != nil {
		return err
	}
	granted()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = io.Copy(io.Discard, input)
	}()
	select {
	case <-closed:
		return nil
	case <-held.Done():
		// The operator's side takes a moment to notice.
		time.Sleep(3 * time.Second)
		return c.lost()
	}
}
