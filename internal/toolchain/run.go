// Package toolchain makes programs with this machine's tools: it compiles Go modules, and unpacks Debian packages.
package toolchain

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"time"

	"slipway/internal/finding"
)

// Run runs a tool in dir, and returns its standard output. Its error quotes the end of what the tool printed.
func Run(ctx context.Context, dir string, env []string, tool string, args ...string) (string, error) {
	if _, err := exec.LookPath(tool); err != nil {
		return "", finding.Errorf("", "the packages source needs %s, which is not on PATH", tool).
			Next("install it, or use --source upstream")
	}
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	// An interrupt lets the tool end its own children and release its locks.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	err := cmd.Run()
	if err == nil {
		return stdout.String(), nil
	}
	lines := strings.Split(strings.TrimSpace(stdout.String()+stderr.String()), "\n")
	return "", finding.Errorf("", "`%s %s` failed (%v)", tool, strings.Join(args, " "), err).
		Quoting(lines[max(0, len(lines)-15):]...).
		Next("correct that and run the same command again; finished parts are kept")
}
