package kube

import (
	"context"
	"net/http"
	"path"

	"k8s.io/apimachinery/pkg/types"
)

// FieldManager is the name under which the server records the fields that slipway sets.
const FieldManager = "slipway"

// ServerSideApply creates or updates an object, taking over the fields that it sets, and returns what the server made of it.
func (c *Client) ServerSideApply(ctx context.Context, path Path, object []byte, dryRun bool) ([]byte, error) {
	return c.do(ctx, http.MethodPatch, path.writtenBy(FieldManager, dryRun).with("force", "true"), string(types.ApplyPatchType), object)
}

// CreateAs creates the object at a path as a field manager, and returns what the server made of it.
func (c *Client) CreateAs(ctx context.Context, manager string, at Path, object []byte, dryRun bool) ([]byte, error) {
	collection := Path(path.Dir(string(at)))
	return c.do(ctx, http.MethodPost, collection.writtenBy(manager, dryRun), "application/json", object)
}

// ReplaceAs is CreateAs for an object that exists.
func (c *Client) ReplaceAs(ctx context.Context, manager string, at Path, object []byte, dryRun bool) ([]byte, error) {
	return c.do(ctx, http.MethodPut, at.writtenBy(manager, dryRun), "application/json", object)
}

// writtenBy also has the server refuse a field that it does not know.
func (p Path) writtenBy(manager string, dryRun bool) Path {
	p = p.with("fieldManager", manager).with("fieldValidation", "Strict")
	if dryRun {
		return p.with("dryRun", "All")
	}
	return p
}
