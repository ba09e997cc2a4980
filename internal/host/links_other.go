//go:build !linux

package host

import (
	"errors"
	"net/netip"
)

// DeleteLink is only for Linux.
func DeleteLink(string) error { return errors.ErrUnsupported }

func temporaryAddresses() []netip.Addr { return nil }
