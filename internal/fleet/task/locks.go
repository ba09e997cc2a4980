package task

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/lock"
	"slipway/internal/plan"
)

const (
	// Heartbeat is how often the operator writes to a Hold.
	Heartbeat = 5 * time.Second
	// An operator whose network or machine died closes nothing, and is given up after this long.
	silence = 9 * Heartbeat
	// The Hold of a run that was just killed needs a moment to notice.
	holdPatience = 2 * time.Second
	// timerPatience lets a usual backup or renewal end.
	timerPatience = 2 * time.Minute
)

// hold keeps other operators out for as long as this one is heard from. Its one event says that it has the lock.
func hold(ctx context.Context, heartbeats io.Reader, operator string, report func(plan.Event)) error {
	unlock, err := lock.Cluster(ctx, host.Layout().StateDir(), operator, holdPatience)
	for began := time.Now(); time.Since(began) < timerPatience; {
		if held, _ := errors.AsType[lock.Held](err); !strings.HasPrefix(held.Holder, lock.TimerPrefix) {
			break
		}
		unlock, err = lock.Cluster(ctx, host.Layout().StateDir(), operator, holdPatience)
	}
	if held, busy := errors.AsType[lock.Held](err); busy {
		return finding.Errorf("FleetLocked", "another apply is changing this fleet").Quoting(held.Holder).
			Next("wait for it to end; the lock goes with it, at the latest %s after it was last heard from", silence)
	} else if err != nil {
		return err
	}
	defer unlock()
	report(plan.Event{Kind: plan.Noted, Step: "lock", Text: "locked"})

	ctx, release := context.WithCancel(ctx)
	defer release()
	timer := time.AfterFunc(silence, release)
	defer timer.Stop()
	go func() {
		defer release()
		for beat := make([]byte, 64); ; timer.Reset(silence) {
			if _, err := heartbeats.Read(beat); err != nil {
				return
			}
		}
	}()
	<-ctx.Done()
	return nil
}

// takeTurn waits for the task of a run that was killed, which goes on to its end.
func takeTurn(ctx context.Context, report func(plan.Event)) (unlock func(), err error) {
	path := host.Layout().StateDir() + "/fleet-task.lock"
	if unlock, err = lock.File(ctx, path, "", time.Millisecond); !errors.As(err, new(lock.Held)) {
		return unlock, err
	}
	report(plan.Event{Kind: plan.Noted, Step: "look", Text: "waiting for the work that an earlier run began here"})
	return lock.File(ctx, path, "", lock.Forever)
}
