package remote

import (
	"context"
	"net"
	"strings"

	"github.com/Microsoft/go-winio"
)

const defaultAgent = `\\.\pipe\openssh-ssh-agent`

func dialAgent(ctx context.Context, path string) (net.Conn, error) {
	if strings.HasPrefix(strings.ReplaceAll(path, "/", `\`), `\\.\pipe\`) {
		return winio.DialPipeContext(ctx, path)
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
