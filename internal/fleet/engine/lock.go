package engine

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/inventory"
	"slipway/internal/fleet/survey"
)

// locks keep other operators out. Each control plane and etcd host holds a lock for as long as its SSH session lives.
// That needs no API server, and a run that is killed leaves nothing behind.
type locks struct {
	session *Session
	// parent outlives a lost lock, so that the others can be given back.
	parent context.Context
	lose   context.CancelCauseFunc
	// held has the way to give each back. Those hosts take turns, so it needs no mutex.
	held map[*inventory.Line]func()
}

// lock returns a context that ends when a lock is lost.
func (s *Session) lock(parent context.Context) (context.Context, error) {
	ctx, lose := context.WithCancelCause(parent)
	s.locks = &locks{session: s, parent: parent, lose: lose, held: map[*inventory.Line]func(){}}
	// Everybody takes them in one order, so that of two who start together one gets through.
	hosts := s.hosts().Where((*survey.Host).Reachable).Where(holdsLock)
	slices.SortFunc(hosts, func(a, b *survey.Host) int { return cmp.Compare(a.Address, b.Address) })
	for _, h := range hosts {
		if err := s.locks.take(h); err != nil {
			return ctx, survey.About(finding.From(err)[0], h)
		}
	}
	return ctx, nil
}

// holdsLock reports a host that has timers which must wait for the run.
func holdsLock(h *survey.Host) bool { return h.ControlPlane() || h.Etcd() }

func (l *locks) take(h *survey.Host) error {
	granted, done, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	client := l.session.client(h)
	go func() {
		err := client.Hold(l.parent, agent.Hold{Operator: l.session.Operator}, heartbeats(done), sync.OnceFunc(func() { close(granted) }))
		lost := finding.Errorf("FleetLocked", "the fleet's lock is lost, so this run has stopped").Next("run the same command again")
		if err != nil {
			lost = lost.Quoting(err.Error())
		}
		select {
		case <-done:
		default:
			l.lose(survey.About(lost, h))
		}
		ended <- cmp.Or(err, error(lost))
	}()
	select {
	case <-granted:
		l.held[h.Line] = func() {
			close(done)
			<-ended
		}
		return nil
	case err := <-ended:
		close(done)
		return err
	}
}

// release gives back one host's lock, which is then not missed.
func (l *locks) release(h *survey.Host) {
	if giveBack := l.held[h.Line]; giveBack != nil {
		giveBack()
		delete(l.held, h.Line)
	}
}

func (l *locks) releaseAll() {
	Each(slices.Collect(maps.Values(l.held)), len(l.held), func(_ int, giveBack func()) { giveBack() })
	l.lose(nil)
}

// heartbeats is a stream with a byte every few seconds, which ends when the channel is closed.
type heartbeats <-chan struct{}

func (done heartbeats) Read(data []byte) (int, error) {
	select {
	case <-done:
		return 0, io.EOF
	case <-time.After(agent.Heartbeat):
		return copy(data, "\n"), nil
	}
}
