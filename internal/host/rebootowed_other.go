//go:build !linux

package host

import (
	"context"
	"errors"
)

// RebootOwed fails: a fleet's hosts run Linux.
func RebootOwed(context.Context) (bool, error) { return false, errors.ErrUnsupported }
