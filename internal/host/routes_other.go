//go:build !linux

package host

import (
	"errors"
	"net/netip"
)

// DeleteRoutes is only for Linux.
func DeleteRoutes(string, func(netip.Prefix) bool) error { return errors.ErrUnsupported }
