package initialize

import (
	"context"
	"errors"

	"slipway/internal/plan"
)

// eagerStore uses an API server that is not healthy yet: a new one idles for a second before it makes its roles, and takes
// super-admin.conf meanwhile. A call that fails then proves nothing, and is made again once the server is healthy. If it never
// is, the wait for its health ends the run, with the real cause.
type eagerStore struct {
	store   plan.Store
	healthy chan struct{}
}

func (s *eagerStore) Load(ctx context.Context, key string) (object []byte, err error) {
	err = s.try(ctx, func() error {
		object, err = s.store.Load(ctx, key)
		return err
	})
	return object, err
}

func (s *eagerStore) Save(ctx context.Context, key string, old, next []byte) error {
	return s.try(ctx, func() error { return s.store.Save(ctx, key, old, next) })
}

func (s *eagerStore) try(ctx context.Context, call func() error) error {
	select {
	case <-s.healthy:
		return call()
	default:
	}
	if err := call(); err == nil || errors.Is(err, plan.ErrStale) {
		return err
	}
	select {
	case <-s.healthy:
		return call()
	case <-ctx.Done():
		return ctx.Err()
	}
}
