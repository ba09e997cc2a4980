package host

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type systemdUnit struct{ name string }

// unitProperties is the output of `systemctl show`.
type unitProperties map[string]string

func (u systemdUnit) show(ctx context.Context) (unitProperties, error) {
	out, err := run(ctx, "systemctl", "show", u.name, "--property=LoadState,ActiveState,SubState,UnitFileState,"+
		"NeedDaemonReload,NRestarts,Result,ExecMainCode,ExecMainStatus,"+
		"ExecMainStartTimestampMonotonic,ExecMainExitTimestampMonotonic")
	if err != nil {
		return nil, err
	}
	properties := unitProperties{}
	for line := range strings.SplitSeq(out, "\n") {
		name, value, _ := strings.Cut(line, "=")
		properties[name] = value
	}
	return properties, nil
}

func (p unitProperties) installed() bool { return p["LoadState"] != "not-found" }

// number is zero for a property that this version of systemd lacks.
func (p unitProperties) number(name string) int64 {
	n, _ := strconv.ParseInt(p[name], 10, 64)
	return n
}

// moment reads a monotonic timestamp: the others come in whole seconds and the local time zone.
func (p unitProperties) moment(name string, boot time.Time) time.Time {
	if micros := p.number(name); micros != 0 {
		return boot.Add(time.Duration(micros) * time.Microsecond)
	}
	return time.Time{}
}

func (p unitProperties) status(boot time.Time) Status {
	const exitedByItself = 1 // CLD_EXITED
	s := Status{
		Installed: p.installed(),
		Enabled:   strings.HasPrefix(p["UnitFileState"], "enabled"),
		Active:    p["ActiveState"] == "active" || p["ActiveState"] == "reloading",
		State:     fmt.Sprintf("%s (%s)", p["ActiveState"], p["SubState"]),
		Restarts:  int(p.number("NRestarts")),
		LastExit:  int(p.number("ExecMainStatus")),
		Since:     p.moment("ExecMainStartTimestampMonotonic", boot),
		Exited:    p.moment("ExecMainExitTimestampMonotonic", boot),
	}
	if p.number("ExecMainCode") > exitedByItself {
		s.LastExit += 128
	}
	s.GivenUp = p["ActiveState"] == "failed"
	s.Failed = s.GivenUp || (strings.HasPrefix(p["SubState"], "auto-restart") && p["Result"] != "success")
	return s
}

func (u systemdUnit) Status(ctx context.Context) (Status, error) {
	properties, err := u.show(ctx)
	if err != nil {
		return Status{}, err
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime); err != nil {
		return Status{}, fmt.Errorf("read the uptime: %w", err)
	}
	return properties.status(time.Now().Round(0).Add(-time.Duration(uptime.Nano()))), nil
}

func (u systemdUnit) Restart(ctx context.Context) error {
	properties, err := u.show(ctx)
	if err != nil {
		return err
	}
	if properties["NeedDaemonReload"] != "no" || !properties.installed() {
		if _, err := run(ctx, "systemctl", "daemon-reload"); err != nil {
			return err
		}
	}
	// This clears the start limit and the restart count. It fails for a unit that is not loaded, which has neither.
	_, _ = run(ctx, "systemctl", "reset-failed", u.name)
	_, err = run(ctx, "systemctl", "restart", u.name)
	return err
}

func (u systemdUnit) Stop(ctx context.Context) error {
	_, err := run(ctx, "systemctl", "stop", u.name)
	if err != nil {
		if properties, showErr := u.show(ctx); showErr == nil && !properties.installed() {
			return nil
		}
	}
	return err
}

func (u systemdUnit) Log(ctx context.Context, since time.Time) ([]string, error) {
	// Newest first, because with --since some versions count --lines from the oldest.
	args := []string{"--unit", u.name, "--no-pager", "--quiet", "--all", "--output=cat", "--reverse", "--lines=" + strconv.Itoa(logLines)}
	if !since.IsZero() {
		args = append(args, fmt.Sprintf("--since=@%d.%06d", since.Unix(), since.Nanosecond()/1000))
	}
	out, err := run(ctx, "journalctl", args...)
	if err != nil || out == "" {
		return nil, err
	}
	lines := strings.Split(out, "\n")
	slices.Reverse(lines)
	return lines, nil
}

func (u systemdUnit) Hints() Hints {
	return Hints{
		Restart: "systemctl restart " + u.name,
		Enable:  "systemctl enable " + u.name + ".service",
		Log:     "journalctl -u " + u.name,
	}
}
