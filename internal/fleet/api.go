package fleet

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/kube"
	"slipway/internal/plan"
)

// apiPatience outlasts a restart of the lead's API server, and an election in etcd.
const apiPatience = time.Minute

func list[T any](ctx context.Context, api *kube.Client, collection kube.Path) (items []T, err error) {
	if err = kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		items, err = kube.List[T](ctx, api, collection)
		return err
	}); err != nil {
		return nil, fmt.Errorf("cannot list %s: %w", collection, err)
	}
	return items, nil
}

func remove(ctx context.Context, api *kube.Client, object kube.Path) error {
	if err := kube.Retry(ctx, apiPatience, func(ctx context.Context) error { return api.Delete(ctx, object) }); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// editNode tries again when the kubelet or a controller wrote the Node meanwhile. A Node that is gone is left so.
func editNode(ctx context.Context, api *kube.Client, name string, edit func(*corev1.Node)) error {
	runner := &plan.Runner{Store: kube.Store{Connect: func() (*kube.Client, error) { return api, nil }, Timeout: apiPatience}}
	return runner.Run(ctx, []plan.Step{{Name: "node", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return kube.Edit(ctx, v, kube.Nodes.Named(name), edit)
	}}})
}

// find gives nil for an object that does not exist.
func find[T any](ctx context.Context, api *kube.Client, path kube.Path) (object *T, err error) {
	if err = kube.Retry(ctx, apiPatience, func(ctx context.Context) error {
		object, err = kube.Get[T](ctx, api, path)
		return err
	}); apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}
