package host

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

type openRCService struct{ name, stateDir, logDir string }

func (s openRCService) installed(ctx context.Context) (bool, error) {
	_, err := run(ctx, "rc-service", "--exists", s.name)
	if _, answered := errors.AsType[*exec.ExitError](err); answered {
		return false, nil
	}
	return err == nil, err
}

func (s openRCService) Status(ctx context.Context) (Status, error) {
	if installed, err := s.installed(ctx); !installed {
		return Status{State: "not installed"}, err
	}
	status := Status{Installed: true, Active: true, State: "started"}
	if _, err := run(ctx, "rc-service", s.name, "status"); err != nil {
		exit, answered := errors.AsType[*exec.ExitError](err)
		if !answered {
			return Status{}, err
		}
		states := map[int]string{3: "stopped", 4: "stopping", 8: "starting", 16: "inactive", 32: "crashed", 64: "unsupervised"}
		state, known := states[exit.ExitCode()]
		if !known {
			return Status{}, err
		}
		status.Active, status.State = false, state
		status.Failed = state == "crashed" || state == "unsupervised"
		status.GivenUp = status.Failed
	}
	runlevels, err := run(ctx, "rc-update", "show")
	if err != nil {
		return Status{}, err
	}
	for line := range strings.Lines(runlevels) {
		name, _, _ := strings.Cut(line, "|")
		status.Enabled = status.Enabled || strings.TrimSpace(name) == s.name
	}
	// Only supervise-daemon restarts a service, and it keeps its count here.
	if count, err := os.ReadFile(filepath.Join(s.stateDir, "options", s.name, "start_count")); err == nil {
		status.Restarts, _ = strconv.Atoi(strings.TrimSpace(string(count)))
	}
	if started, err := os.Lstat(filepath.Join(s.stateDir, "started", s.name)); err == nil {
		status.Since = started.ModTime()
	}
	return status, nil
}

func (s openRCService) Restart(ctx context.Context) error {
	if err := s.Stop(ctx); err != nil {
		return err
	}
	_, err := run(ctx, "rc-service", s.name, "start")
	return err
}

func (s openRCService) Stop(ctx context.Context) error {
	status, err := s.Status(ctx)
	if err != nil || !status.Installed || status.State == "stopped" {
		return err
	}
	if _, err = run(ctx, "rc-service", s.name, "stop"); err != nil && status.Failed {
		// There is no process to stop, but OpenRC will not start it until it is marked as stopped.
		_, err = run(ctx, "rc-service", s.name, "zap")
	}
	return err
}

func (s openRCService) logFile() string {
	return newestFile(filepath.Join(s.logDir, s.name, s.name+".log"), filepath.Join(s.logDir, s.name+".log"))
}

func (s openRCService) Log(_ context.Context, since time.Time) ([]string, error) {
	return logFileSince(s.logFile(), since)
}

func (s openRCService) Hints() Hints {
	hints := Hints{
		Restart: "rc-service " + s.name + " restart",
		Enable:  "rc-update add " + s.name + " default",
		Log:     "rc-service " + s.name + " status",
	}
	if file := s.logFile(); file != "" {
		hints.Log = "tail " + file
	}
	return hints
}
