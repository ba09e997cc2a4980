package steps

import (
	"context"

	"slipway/internal/fleet/engine"
)

// Token is for a kubelet whose certificate has expired, and which must ask for one as it did when it joined.
func (in *Invitation) Token(ctx context.Context, r *engine.Run) (string, error) {
	return in.freshToken(ctx, r, false)
}
