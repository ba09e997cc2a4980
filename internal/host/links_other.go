//go:build !linux

package host

import "errors"

// DeleteLink is only for Linux.
func DeleteLink(string) error { return errors.ErrUnsupported }
