package host

import (
	"context"
	"os"
)

// BootedBySystemd reports whether systemd is the machine's service manager.
func BootedBySystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// Systemctl runs systemctl and returns its standard output, even when it fails.
func Systemctl(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "systemctl", args...)
}
