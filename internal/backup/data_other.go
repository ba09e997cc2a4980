//go:build !linux

package backup

import "errors"

func (Data) build(string, uint64) error { return errors.New("a control plane runs only on Linux") }
