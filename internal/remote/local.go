package remote

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"slipway/internal/atomicfile"
)

// Local is this machine, in the place of a host that is logged in to.
type Local struct{}

// Platform is this program's.
func (Local) Platform() (system, arch string) { return runtime.GOOS, runtime.GOARCH }

// Close has nothing to end.
func (Local) Close() error { return nil }

// Run asks the program to stop when ctx ends, and lets it do so in good order.
func (Local) Run(ctx context.Context, command Command) error {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Cancel = command.Stdout, &stderr, func() error { return cmd.Process.Signal(os.Interrupt) }
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() { // apart from the wait, since the input may outlast the program
		if command.Stdin != nil {
			_, _ = io.Copy(input, command.Stdin)
		}
		_ = input.Close()
	}()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", command.Args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// DialContext connects from here.
func (Local) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Upload copies a file, unless it is there.
func (Local) Upload(_ context.Context, file File) (sent bool, err error) {
	if present, err := LocalFile(file.Path, "", 0); err == nil && present.SHA256 == file.SHA256 {
		return false, nil
	}
	content, err := file.Open()
	if err != nil {
		return false, err
	}
	defer func() { _ = content.Close() }()
	if err := atomicfile.MkdirAll(filepath.Dir(file.Path), 0o700); err != nil {
		return false, err
	}
	return true, atomicfile.Copy(file.Path, content, file.Mode)
}
