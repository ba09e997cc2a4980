package agent

import (
	"context"
	"errors"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/lock"
)

const (
	// Heartbeat is how often the operator writes to a Hold.
	Heartbeat = 5 * time.Second
	// An operator whose network or machine died closes nothing, and is given up after this long.
	silence = 9 * Heartbeat
)

// Hold keeps other operators out for as long as this one is heard from. Its one event says that it has the lock.
type Hold struct {
	// Operator is who asks, for the message that a second one gets.
	Operator string
}

func (t Hold) answer(ctx context.Context, e env) (None, error) {
	unlock, err := lock.Operator(ctx, host.Layout().StateDir(), t.Operator)
	held, busy := errors.AsType[lock.Held](err)
	if busy && held.Timer {
		return None{}, finding.Errorf("FleetLocked", "one of its timers is at work, and has not ended in time").Quoting(held.Holder).
			Next("see `systemctl status 'slipway-*'` there, and run the same command again")
	}
	if busy {
		return None{}, finding.Errorf("FleetLocked", "another apply is changing this fleet").Quoting(held.Holder).
			Next("wait for it to end; the lock goes with it, at the latest %s after it was last heard from", silence)
	}
	if err != nil {
		return None{}, err
	}
	defer unlock()
	e.view("lock").Notef("locked")

	ctx, release := context.WithCancel(ctx)
	defer release()
	timer := time.AfterFunc(silence, release)
	defer timer.Stop()
	go func() {
		defer release()
		beat := make([]byte, 64)
		for {
			if _, err := e.input.Read(beat); err != nil {
				return
			}
			timer.Reset(silence)
		}
	}()
	<-ctx.Done()
	return None{}, nil
}

// takeTurn waits for the task of a run that was killed, which goes on to its end.
func takeTurn(ctx context.Context, e env) (unlock func(), err error) {
	path := host.Layout().StateDir() + "/fleet-task.lock"
	unlock, err = lock.File(ctx, path, "", time.Millisecond)
	if !errors.As(err, new(lock.Held)) {
		return unlock, err
	}
	e.view("look").Notef("waiting for the work that an earlier run began here")
	return lock.File(ctx, path, "", lock.Forever)
}
