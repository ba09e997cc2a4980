package etcdservice

import "os"

// Retired reports a host whose service slipway has ended for good.
func Retired() bool {
	content, _ := os.ReadFile(fencePath) // most hosts never had a service
	return string(content) == lastingFence()
}
