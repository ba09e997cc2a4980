//go:build e2e && linux

// Package e2e proves slipway on real hosts, with a real kubelet, containerd and control plane.
// It needs root. The package slipway/test/harness makes the hosts. To run one test:
//
//	go test -tags e2e -count=1 -v -run TestSandbox ./test/e2e
package e2e
