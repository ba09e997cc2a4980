//go:build !windows

package remote

import (
	"context"
	"net"
)

const defaultAgent = ""

func dialAgent(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
