package host

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
)

// BootedBySystemd reports whether systemd is the machine's service manager.
func BootedBySystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// InSandbox reports a host of slipway's sandbox, which tells its systemd so.
func InSandbox() bool {
	manager, _ := os.ReadFile("/run/systemd/container") // a real machine has no such file
	return strings.TrimSpace(string(manager)) == "slipway"
}

// Systemctl runs systemctl and returns its standard output, even when it fails.
func Systemctl(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "systemctl", args...)
}

// SyncJournal waits until the journal has all that was logged so far.
func SyncJournal(ctx context.Context) {
	_, _ = run(ctx, "journalctl", "--sync") // a reader then only misses the newest lines
}

// NextElapse is the first time after from that a systemd calendar expression names.
func NextElapse(ctx context.Context, calendar string, from time.Time) (time.Time, error) {
	said, err := run(ctx, "systemd-analyze", "calendar", fmt.Sprintf("--base-time=@%d", from.Unix()), "--", calendar)
	if err != nil {
		return time.Time{}, err
	}
	// It gives the host's own time, and then UTC if that differs. A zone that equals UTC may have another name, such as GMT.
	found := regexp.MustCompile(`(?s).*(?:Next elapse|\(in UTC\)): \w+ (\S+ \S+) `).FindStringSubmatch(said)
	if found == nil {
		return time.Time{}, fmt.Errorf("%q names no time in the future", calendar)
	}
	return time.Parse(time.DateTime, found[1])
}
