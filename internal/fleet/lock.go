package fleet

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/ui"
)

// locks keep other operators out. Each control plane holds a lock for as long as its SSH session lives, so this
// needs no API server, and a run that is killed leaves nothing behind.
type locks struct {
	operator string
	// parent outlives a lost lock, so that the others can be given back.
	parent context.Context
	lose   context.CancelCauseFunc
	// held has the way to give each back. Control planes take turns, so it needs no mutex.
	held map[*host]func()
}

// lock returns a context that ends when a lock is lost.
func (r *run) lock(parent context.Context) (context.Context, error) {
	ctx, lose := context.WithCancelCause(parent)
	r.locks = &locks{operator: r.Operator, parent: parent, lose: lose, held: map[*host]func(){}}
	// In one order for everybody, so that of two who start together one gets through.
	hosts := controlPlanes(r.reachable())
	slices.SortFunc(hosts, func(a, b *host) int { return cmp.Compare(a.Address, b.Address) })
	for _, h := range hosts {
		if err := r.locks.take(h); err != nil {
			return ctx, about(finding.From(err)[0], h)
		}
	}
	return ctx, nil
}

func (l *locks) take(h *host) error {
	request := task.Request{Version: task.FirstVersion, Kind: task.Hold, Operator: l.operator}
	granted, done, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	grant := sync.OnceFunc(func() { close(granted) })
	go func() {
		err := h.perform(l.parent, request, func(ui.Event) { grant() }, nil, heartbeats(done))
		lost := finding.Errorf("FleetLocked", "the fleet's lock is lost, so this run has stopped").Next("run the same command again")
		if err != nil {
			lost = lost.Quoting(err.Error())
		}
		select {
		case <-done:
		default:
			l.lose(about(lost, h))
		}
		ended <- cmp.Or(err, error(lost))
	}()
	select {
	case <-granted:
		l.held[h] = func() { close(done); <-ended }
		return nil
	case err := <-ended:
		close(done)
		return err
	}
}

// release gives back one host's lock, which is then not missed.
func (l *locks) release(h *host) {
	if giveBack := l.held[h]; giveBack != nil {
		giveBack()
		delete(l.held, h)
	}
}

func (l *locks) releaseAll() {
	each(slices.Collect(maps.Values(l.held)), len(l.held), func(giveBack func()) { giveBack() })
	l.lose(nil)
}

// heartbeats is a stream with a byte every few seconds, which ends when the channel is closed.
type heartbeats <-chan struct{}

func (done heartbeats) Read(data []byte) (int, error) {
	select {
	case <-done:
		return 0, io.EOF
	case <-time.After(task.Heartbeat):
		return copy(data, "\n"), nil
	}
}
