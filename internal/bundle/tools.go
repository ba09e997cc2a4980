package bundle

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"slipway/internal/finding"
)

// run runs a tool in dir, and returns its standard output. Its error quotes the end of what the tool printed.
func run(ctx context.Context, dir string, env []string, tool string, args ...string) (string, error) {
	if _, err := exec.LookPath(tool); err != nil {
		return "", finding.Errorf("", "the %s source needs %s, which is not on PATH", Packages, tool).
			Next("install it, or use --source %s", Upstream)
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

// inScratch gives work a folder inside the entry that is not kept.
func inScratch(dir string, work func(scratch string) error) error {
	scratch := filepath.Join(dir, "scratch")
	if err := os.Mkdir(scratch, 0o755); err != nil {
		return err
	}
	if err := work(scratch); err != nil {
		return err
	}
	return os.RemoveAll(scratch)
}
