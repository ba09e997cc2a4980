package fleet

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/task"
	"slipway/internal/ui"
)

// lock keeps other operators out. Each control plane holds a lock for as long as its SSH session lives, so this
// needs no API server, and a run that is killed leaves nothing behind. The context ends when a lock is lost.
func (r *run) lock(parent context.Context) (ctx context.Context, unlock func(), err error) {
	ctx, lose := context.WithCancelCause(parent)
	done := make(chan struct{})
	var holders sync.WaitGroup
	unlock = func() { close(done); holders.Wait(); lose(nil) }

	// In one order for everybody, so that of two who start together one gets through.
	hosts := controlPlanes(r.reachable())
	slices.SortFunc(hosts, func(a, b *host) int { return cmp.Compare(a.Address, b.Address) })
	for _, h := range hosts {
		request := task.Request{Version: task.Version, Kind: task.Hold, Operator: r.Operator}
		held, ended := make(chan struct{}), make(chan error, 1)
		granted := sync.OnceFunc(func() { close(held) })
		holders.Go(func() {
			err := h.perform(parent, request, func(ui.Event) { granted() }, nil, heartbeats(done))
			lost := about(finding.Errorf("FleetLocked", "the fleet's lock is lost, so this run has stopped").Next("run the same command again"), h)
			if err != nil {
				lost = lost.Quoting(err.Error())
			}
			lose(lost)
			ended <- cmp.Or(err, error(lost))
		})
		select {
		case <-held:
		case err := <-ended:
			unlock()
			return nil, nil, about(finding.From(err)[0], h)
		}
	}
	return ctx, unlock, nil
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
