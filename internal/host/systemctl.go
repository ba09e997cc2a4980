package host

import (
	"context"
	"os"
	"strings"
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
