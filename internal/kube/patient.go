package kube

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/plan"
)

// RestartTimeout outlasts a restart of an API server, and an election in etcd. The calls in this file try for that long.
const RestartTimeout = time.Minute

// FindAll is List through a restart.
func FindAll[T any](ctx context.Context, c *Client, collection Path) ([]T, error) {
	var items []T
	err := Retry(ctx, RestartTimeout, func(ctx context.Context) (err error) {
		items, err = List[T](ctx, c, collection)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list %s: %w", collection, err)
	}
	return items, nil
}

// Find is Get through a restart. It gives nil for an object that does not exist.
func Find[T any](ctx context.Context, c *Client, path Path) (*T, error) {
	var object *T
	err := Retry(ctx, RestartTimeout, func(ctx context.Context) (err error) {
		object, err = Get[T](ctx, c, path)
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// Update edits an object, and does so again if someone else wrote it meanwhile. An object that is gone is left so.
func Update[T any](ctx context.Context, c *Client, path Path, edit func(*T)) error {
	runner := &plan.Runner{Store: c.Store(RestartTimeout)}
	return runner.Run(ctx, []plan.Step{{Name: "edit", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return Edit(ctx, v, path, edit)
	}}})
}

// Discard is Delete through a restart. An object that is gone is success.
func (c *Client) Discard(ctx context.Context, path Path) error {
	err := Retry(ctx, RestartTimeout, func(ctx context.Context) error { return c.Delete(ctx, path) })
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
