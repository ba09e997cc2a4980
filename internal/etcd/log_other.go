//go:build !linux

package etcd

import (
	"errors"
)

// LogIsEmpty is false where no member runs.
func LogIsEmpty(string) bool { return false }

// ReadLog is for control planes, which run only on Linux.
func (Local) ReadLog() (Log, error) { return Log{}, errors.ErrUnsupported }
