package cri

import (
	"crypto/rand"
	"net"
	"path/filepath"
	"testing"

	"slipway/test/wine"
)

// newSocket names a pipe that nothing listens on yet.
func newSocket(*testing.T) string { return scheme + "//./pipe/cri-" + rand.Text() }

func listen(address string) (net.Listener, error) {
	return wine.ListenPipe(filepath.FromSlash(address))
}
