//go:build !windows

package remote

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"syscall"
)

const defaultAgent = ""

func fileLimit() uint64 {
	limit := syscall.Rlimit{Cur: usualFileLimit}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // a failure leaves the usual one
	return limit.Cur
}

func dialAgent(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// proxyCommand ignores SIGINT. A terminal sends Ctrl-C to it too, and the connection is still needed to stop the hosts' commands.
func proxyCommand(line string) *exec.Cmd {
	return exec.Command("sh", "-c", `trap '' INT; exec "$@"`, "sh", cmp.Or(os.Getenv("SHELL"), "sh"), "-c", "exec "+line)
}
