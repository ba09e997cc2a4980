package kube

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/types"
)

// ServerSideApply creates or updates an object, taking over the fields that it sets, and returns what the server made of it.
func (c *Client) ServerSideApply(ctx context.Context, path Path, object []byte, dryRun bool) ([]byte, error) {
	path = path.with("fieldManager", "slipway").with("force", "true")
	if dryRun {
		path = path.with("dryRun", "All")
	}
	return c.do(ctx, http.MethodPatch, path, string(types.ApplyPatchType), object)
}
