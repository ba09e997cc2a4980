package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway/internal/jsonfield"
	"slipway/internal/plan"
)

// pathOf is where an object lives. Its TypeMeta must be set.
func pathOf(object runtime.Object) (Path, error) {
	named, err := meta.Accessor(object)
	if err != nil {
		return "", err
	}
	kind := object.GetObjectKind().GroupVersionKind()
	if kind.Kind == "" {
		return "", fmt.Errorf("the object %q has no kind", named.GetName())
	}
	return Collection(kind).In(named.GetNamespace()).Named(named.GetName()), nil
}

// Read is Get through a step's view. It returns nil for an object that does not exist.
func Read[T any](ctx context.Context, v plan.View, path Path) (*T, error) {
	content, err := v.Object(ctx, string(path))
	if err != nil || content == nil {
		return nil, err
	}
	return decode[T](content)
}

// Apply plans the objects' creation, or an update of the fields that they set. Other fields are left alone.
func Apply(ctx context.Context, v plan.View, objects ...runtime.Object) ([]plan.Change, error) {
	var changes []plan.Change
	for _, object := range objects {
		path, err := pathOf(object)
		if err != nil {
			return nil, err
		}
		old, err := v.Object(ctx, string(path))
		if err != nil {
			return nil, err
		}
		next, err := overlaid(old, object)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change(path, old, next)...)
	}
	return changes, nil
}

// Add plans an object's creation. Should it exist by then, the step is planned again.
func Add(object runtime.Object) ([]plan.Change, error) {
	path, err := pathOf(object)
	if err != nil {
		return nil, err
	}
	content, err := overlaid(nil, object)
	return change(path, nil, content), err
}

// Edit plans what edit does to an object. An object that does not exist yields no change.
func Edit[T any](ctx context.Context, v plan.View, path Path, edit func(*T)) ([]plan.Change, error) {
	object, err := Read[T](ctx, v, path)
	if err != nil || object == nil {
		return nil, err
	}
	old, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	edit(object)
	next, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return change(path, old, next), nil
}

// Remove plans an object's deletion.
func Remove(ctx context.Context, v plan.View, path Path) ([]plan.Change, error) {
	old, err := v.Object(ctx, string(path))
	if err != nil {
		return nil, err
	}
	return change(path, old, nil), nil
}

func change(path Path, old, next []byte) []plan.Change {
	if bytes.Equal(old, next) {
		return nil
	}
	return []plan.Change{plan.Object{Key: string(path), Label: path.label(), Old: old, New: next, Secret: path.isSecret()}}
}

// overlaid returns old with the object's fields set, and old itself when it has them all.
func overlaid(old []byte, object runtime.Object) ([]byte, error) {
	wanted, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	if wanted, _, err = withoutServerFields(wanted); err != nil || old == nil {
		return wanted, err
	}
	var have, want any
	if err := json.Unmarshal(old, &have); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(wanted, &want); err != nil {
		return nil, err
	}
	if jsonfield.Covers(have, want) {
		return old, nil
	}
	return jsonpatch.MergePatch(old, wanted)
}
