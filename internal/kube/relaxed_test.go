package kube

import (
	"testing"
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
