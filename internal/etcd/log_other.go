//go:build !linux

package etcd

// LogIsEmpty is false where no member runs.
func LogIsEmpty(string) bool { return false }
