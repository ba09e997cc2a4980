//go:build !linux

package host

import (
	"context"
	"errors"
)

// ListPacketRules needs Linux.
func ListPacketRules(context.Context, RuleOwner) ([]string, error) { return nil, errors.ErrUnsupported }

// DeletePacketRules needs Linux.
func DeletePacketRules(context.Context, RuleOwner) error { return errors.ErrUnsupported }

// DropsForwarded needs Linux.
func DropsForwarded(context.Context) (bool, error) { return false, errors.ErrUnsupported }
