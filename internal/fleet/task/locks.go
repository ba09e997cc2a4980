package task

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/gofrs/flock"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/plan"
)

const (
	// Heartbeat is how often the operator writes to a Hold.
	Heartbeat = 5 * time.Second
	// An operator whose network or machine died closes nothing, and is given up after this long.
	silence = 9 * Heartbeat
	// The Hold of a run that was just killed needs a moment to notice.
	holdPatience = 2 * time.Second
	lockPoll     = 100 * time.Millisecond
)

func stateLock(name string) (*flock.Flock, error) {
	dir := host.Layout().StateDir()
	return flock.New(dir + "/" + name), atomicfile.PrivateDir(dir)
}

// hold keeps other operators out for as long as this one is heard from. Its one event says that it has the lock.
func hold(ctx context.Context, heartbeats io.Reader, operator string, report func(plan.Event)) error {
	lock, err := stateLock("fleet.lock")
	if err != nil {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, holdPatience)
	defer cancel()
	if _, err := lock.TryLockContext(briefly, lockPoll); errors.Is(err, context.DeadlineExceeded) {
		holder, _ := os.ReadFile(lock.Path())
		return finding.Errorf("FleetLocked", "another apply is changing this fleet").Quoting(string(holder)).
			Next("wait for it to end; the lock goes with it, at the latest %s after it was last heard from", silence)
	} else if err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	// In place: a rename would leave the lock on the old file.
	if err := os.WriteFile(lock.Path(), []byte(operator+", since "+time.Now().UTC().Format(time.RFC3339)), 0o600); err != nil {
		return err
	}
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
	lock, err := stateLock("fleet-task.lock")
	if err != nil {
		return nil, err
	}
	locked, err := lock.TryLock()
	if err == nil && !locked {
		report(plan.Event{Kind: plan.Noted, Step: "look", Text: "waiting for the work that an earlier run began here"})
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	return func() { _ = lock.Unlock() }, err
}
