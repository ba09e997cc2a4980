package remote

import (
	"context"
	"net"
	"os/exec"
	"strings"
	"syscall"

	"github.com/Microsoft/go-winio"
)

const defaultAgent = `\\.\pipe\openssh-ssh-agent`

func fileLimit() uint64 { return usualFileLimit }

func dialAgent(ctx context.Context, path string) (net.Conn, error) {
	if strings.HasPrefix(strings.ReplaceAll(path, "/", `\`), `\\.\pipe\`) {
		return winio.DialPipeContext(ctx, path)
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// proxyCommand passes the line as it is: cmd has quoting rules of its own.
func proxyCommand(line string) *exec.Cmd {
	cmd := exec.Command("cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd.exe /s /c "` + line + `"`}
	return cmd
}
