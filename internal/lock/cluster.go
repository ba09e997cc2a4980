package lock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"slipway/internal/wait"
)

// The cluster's lock is two files on each control plane, so it needs no API server.
const (
	// workFile is held by the one operator or timer that is at work.
	workFile = "/fleet.lock"
	// operatorFile is held by an operator from before it asks for workFile. Timers watch it, and give way.
	operatorFile = "/operator.lock"
)

const (
	// operatorPatience lets the host notice that the last operator's run was killed.
	operatorPatience = 2 * time.Second
	// timerPatience lets work end that a timer cannot interrupt, such as a renewal.
	timerPatience = 2 * time.Minute
	// watchEvery is how often a timer looks for an operator.
	watchEvery = 250 * time.Millisecond
)

// ErrOperator is the error of work that Turn.UntilOperator has interrupted.
var ErrOperator = errors.New("an operator needs the cluster")

// Operator takes this control plane's part of the cluster's lock for a fleet's run.
// The error is Held if another operator has it, or if a timer has neither given way nor ended in time.
func Operator(ctx context.Context, stateDir, operator string) (unlock func(), err error) {
	unlockOperator, err := File(ctx, stateDir+operatorFile, operator, operatorPatience)
	if err != nil {
		return nil, err
	}
	unlockWork, err := File(ctx, stateDir+workFile, operator, timerPatience)
	if err != nil {
		unlockOperator()
		if held, busy := errors.AsType[Held](err); busy {
			return nil, Held{Holder: held.Holder, Timer: true}
		}
		return nil, err
	}
	return func() {
		unlockWork()
		unlockOperator()
	}, nil
}

// Turn is a timer's hold on this control plane's part of the cluster's lock.
type Turn struct {
	stateDir string
	unlock   func()
}

// Timer waits until no operator has or wants the lock, and no other timer has it. waiting is told of each of those.
func Timer(ctx context.Context, stateDir, timer string, waiting func(holder string)) (*Turn, error) {
	turn := &Turn{stateDir: stateDir}
	var last Held
	err := wait.Every(watchEvery).Try(ctx, func(ctx context.Context) error {
		err := noOperator(stateDir)
		if err == nil {
			turn.unlock, err = File(ctx, stateDir+workFile, timer, time.Millisecond)
		}
		held, busy := errors.AsType[Held](err)
		if err != nil && !busy {
			return wait.Stop(err)
		}
		if busy && held != last {
			last = held
			waiting(held.Holder)
		}
		return err
	})
	if err != nil {
		if turn.unlock != nil { // ctx ended just as the lock was taken
			turn.unlock()
		}
		return nil, err
	}
	return turn, nil
}

// Unlock ends the turn.
func (t *Turn) Unlock() { t.unlock() }

// UntilOperator does work, and cancels it once an operator asks for the lock. If the work then fails, the error is ErrOperator.
// A timer does in this way all that may take long and is safe to interrupt.
func (t *Turn) UntilOperator(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for wait.Sleep(ctx, watchEvery) == nil {
			if errors.As(noOperator(t.stateDir), new(Held)) {
				cancel(ErrOperator)
			}
		}
	})
	err := work(ctx)
	cancel(nil)
	watcher.Wait()
	if err != nil && errors.Is(context.Cause(ctx), ErrOperator) {
		return ErrOperator
	}
	return err
}

// noOperator returns Held while an operator has or wants the lock.
func noOperator(stateDir string) error {
	path := stateDir + operatorFile
	// The lock is a shared one, so that two timers that look at once do not take each other for an operator.
	file := flock.New(path, flock.SetFlag(os.O_RDONLY))
	free, err := file.TryRLock()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case free:
		return file.Unlock()
	}
	operator, _ := os.ReadFile(path) // the name is only for messages
	return Held{Holder: string(operator)}
}
