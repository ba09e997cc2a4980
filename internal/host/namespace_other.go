//go:build !linux

package host

import (
	"errors"
)

var errNoNamespaces = errors.New("a private network needs Linux")

// InNetwork needs Linux.
func InNetwork(int, func() error) error { return errNoNamespaces }

// Isolate needs Linux.
func Isolate() (pid int, end func(), err error) { return 0, nil, errNoNamespaces }
