package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/plan"
)

// Store is a cluster as the runner's store of objects. Keys are Paths.
type Store struct {
	// Connect is called at each use: the kubeconfig may not exist when the run starts.
	Connect func() (*Client, error)
	// Timeout bounds the retries of one call.
	Timeout time.Duration
}

// Store is a Store that stays with this client.
func (c *Client) Store(timeout time.Duration) Store {
	return Store{Connect: func() (*Client, error) { return c, nil }, Timeout: timeout}
}

// Load implements plan.Store.
func (s Store) Load(ctx context.Context, key string) (object []byte, err error) {
	client, err := s.Connect()
	if err != nil {
		return nil, err
	}
	err = Retry(ctx, s.Timeout, func(ctx context.Context) error {
		object, err = client.Raw(ctx, Path(key))
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", Path(key).label(), err)
	}
	return object, nil
}

// Save implements plan.Store. It changes or deletes only the version that was read, and an update sends only what differs.
func (s Store) Save(ctx context.Context, key string, old, next []byte) error {
	client, err := s.Connect()
	if err != nil {
		return err
	}
	err = Retry(ctx, s.Timeout, func(ctx context.Context) error {
		switch {
		case next == nil:
			if err := client.deleteFrom(ctx, Path(key), old); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		case old == nil:
			return client.createFrom(ctx, Path(key), next)
		default:
			return client.updateFrom(ctx, Path(key), old, next)
		}
	})
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return plan.ErrStale
	}
	return err
}

func (c *Client) createFrom(ctx context.Context, object Path, content []byte) error {
	content, _, err := withoutServerFields(content)
	if err != nil {
		return err
	}
	_, err = c.do(ctx, http.MethodPost, Path(path.Dir(string(object))), "application/json", content)
	if apierrors.IsNotFound(err) { // the API server makes its namespaces just after it starts
		return fmt.Errorf("%w: %w", errNotYet, err)
	}
	return err
}

func (c *Client) deleteFrom(ctx context.Context, object Path, old []byte) error {
	_, version, err := withoutServerFields(old)
	if err != nil {
		return err
	}
	options := fmt.Appendf(nil, `{"propagationPolicy":"Background","preconditions":{"resourceVersion":%q}}`, version)
	_, err = c.do(ctx, http.MethodDelete, object, "application/json", options)
	return err
}

func (c *Client) updateFrom(ctx context.Context, object Path, old, next []byte) error {
	old, version, err := withoutServerFields(old)
	if err != nil {
		return err
	}
	if next, _, err = withoutServerFields(next); err != nil {
		return err
	}
	patch, err := jsonpatch.CreateMergePatch(old, next)
	if err != nil {
		return err
	}
	if patch, err = jsonpatch.MergeMergePatches(patch, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q}}`, version)); err != nil {
		return err
	}
	return c.Patch(ctx, object, types.MergePatchType, patch)
}

// withoutServerFields leaves what a client may set, and returns the resource version apart.
func withoutServerFields(content []byte) (rest []byte, version string, err error) {
	var object unstructured.Unstructured
	if err := json.Unmarshal(content, &object.Object); err != nil {
		return nil, "", err
	}
	version = object.GetResourceVersion()
	delete(object.Object, "status")
	for _, field := range []string{"resourceVersion", "uid", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	rest, err = json.Marshal(object.Object)
	return rest, version, err
}
