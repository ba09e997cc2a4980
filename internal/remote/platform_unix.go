//go:build !windows

package remote

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
)

const defaultAgent = ""

func dialAgent(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

func proxyCommand(line string) *exec.Cmd {
	return exec.Command(cmp.Or(os.Getenv("SHELL"), "sh"), "-c", "exec "+line)
}
