//go:build !linux

package etcd

import (
	"errors"
)

// LogIsEmpty is false where no member runs.
func LogIsEmpty(string) bool { return false }

// Committed is for control planes, which run only on Linux.
func (Local) Committed() (uint64, error) { return 0, errors.ErrUnsupported }
