package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongWaitSlowsDown(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for _, c := range []struct{ pause, waited, want time.Duration }{
		{100 * ms, 0, 100 * ms}, {100 * ms, 13 * s, 100 * ms}, {100 * ms, 20 * s, 500 * ms}, {100 * ms, time.Hour, 2 * s},
		{500 * ms, time.Hour, 3 * s}, {5 * s, time.Hour, 5 * s},
	} {
		if got := Relaxed(c.pause, c.waited); got != c.want {
			t.Errorf("%s after %s: got %s, want %s", c.pause, c.waited, got, c.want)
		}
	}
}

func TestHowAWaitEnds(t *testing.T) {
	cause, final := errors.New("refused"), errors.New("hopeless")
	for name, c := range map[string]struct {
		second func(ctx context.Context, cancel func()) error
		want   error
	}{
		"passes":    {func(context.Context, func()) error { return nil }, nil},
		"stops":     {func(context.Context, func()) error { return Stop(final) }, final},
		"runs out":  {func(ctx context.Context, _ func()) error { <-ctx.Done(); return Stop(ctx.Err()) }, cause},
		"cancelled": {func(_ context.Context, cancel func()) error { cancel(); return cause }, context.Canceled},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			tries := 0
			err := Until(ctx, time.Minute, func(ctx context.Context) error {
				if tries++; tries == 1 {
					return cause
				}
				return c.second(ctx, cancel)
			})
			if !errors.Is(err, c.want) || tries != 2 {
				t.Errorf("%s: got %v after %d tries", name, err, tries)
			}
		})
	}
}
