//go:build unix

package cri

import (
	"context"
	"net"
)

const scheme = "unix://"

func dial(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
