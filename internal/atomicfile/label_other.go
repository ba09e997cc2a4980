//go:build !linux

package atomicfile

import "os"

// Relabel does nothing: only Linux has SELinux.
func Relabel(string) {}

func keepLabel(*os.File, string) error { return nil }
