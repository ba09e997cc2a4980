//go:build unix

package cri

import (
	"net"
	"os"
	"testing"
)

// newSocket names a socket that nothing listens on yet.
func newSocket(t *testing.T) string {
	// t.TempDir's names can pass the length limit of a socket's path.
	dir, err := os.MkdirTemp("", "cri")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return scheme + dir + "/sock"
}

func listen(address string) (net.Listener, error) { return net.Listen("unix", address) }
