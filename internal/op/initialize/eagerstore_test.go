package initialize

import (
	"context"
	"errors"
	"sync"
	"testing"
)

// refusingStore fails its first calls.
type refusingStore struct {
	refusals, calls int
	onRefusal       func()
}

var errRefused = errors.New("the provided network does not match the current range")

func (s *refusingStore) Load(ctx context.Context, key string) ([]byte, error) {
	return []byte(key), s.Save(ctx, key, nil, nil)
}

func (s *refusingStore) Save(context.Context, string, []byte, []byte) error {
	if s.calls++; s.calls > s.refusals {
		return nil
	}
	s.onRefusal()
	return errRefused
}

func TestOnlyAHealthyServersRefusalCounts(t *testing.T) {
	for name, c := range map[string]struct {
		refusals      int
		healthyBefore bool
		neverHealthy  bool
		calls         int
		want          error
	}{
		"accepted early":            {calls: 1},
		"refused early":             {refusals: 1, calls: 2},
		"refused early and later":   {refusals: 2, calls: 2, want: errRefused},
		"refused by a healthy one":  {refusals: 1, healthyBefore: true, calls: 1, want: errRefused},
		"the wait ends the run too": {refusals: 1, neverHealthy: true, calls: 1, want: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			server := &refusingStore{refusals: c.refusals}
			eager := &eagerStore{store: server, healthy: make(chan struct{})}
			server.onRefusal = sync.OnceFunc(func() { close(eager.healthy) })
			if c.healthyBefore {
				server.onRefusal()
			} else if c.neverHealthy {
				server.onRefusal = cancel
			}
			if _, err := eager.Load(ctx, "key"); !errors.Is(err, c.want) || server.calls != c.calls {
				t.Errorf("got %v after %d calls, want %v after %d", err, server.calls, c.want, c.calls)
			}
		})
	}
}
