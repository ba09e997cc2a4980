// Package wait is the one way to try until something holds. A wait that runs out returns the last real cause.
package wait

import (
	"context"
	"errors"
	"time"

	apiwait "k8s.io/apimachinery/pkg/util/wait"
)

// Every is the pause between a wait's first tries. See Relaxed for the later ones.
type Every time.Duration

// Often suits a check that costs one request.
const Often = Every(100 * time.Millisecond)

// Until is Often.Until.
func Until(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	return Often.Until(ctx, timeout, check)
}

// Until is Try with a time limit.
func (pause Every) Until(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return pause.Try(ctx, check)
}

// Try repeats check until it passes or returns Stop. At ctx's deadline it returns the last error
// that the deadline did not cause. When ctx is cancelled it returns that.
func (pause Every) Try(ctx context.Context, check func(context.Context) error) error {
	began := time.Now()
	var last error
	delay := apiwait.DelayFunc(func() time.Duration { return Relaxed(time.Duration(pause), time.Since(began)) })
	ended := delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		stop, final := errors.AsType[stopped](err)
		if final {
			err = stop.error
		}
		if err == nil || last == nil || ctx.Err() == nil {
			last = err
		}
		return err == nil || final && ctx.Err() == nil, nil
	})
	if errors.Is(ended, context.Canceled) {
		return ended
	}
	return last
}

type stopped struct{ error }

// Stop ends a wait with an error that trying again cannot mend.
func Stop(err error) error { return stopped{err} }

// Relaxed is the pause between the tries of a wait that has lasted so long. It grows once the wait is longer than
// usual: on a slow machine, many waits at full pace take the processor from the programs that they wait for.
func Relaxed(pause, waited time.Duration) time.Duration {
	const usual, step, most, longest = 10 * time.Second, 2 * time.Second, 20, 3 * time.Second
	times := min((waited-usual)/step, most)
	return max(pause, min(pause*times, longest))
}

// Sleep ends early, with its error, when ctx does.
func Sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err()
}
