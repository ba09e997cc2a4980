package host

import (
	"context"
	"strings"
)

// KubeletUnitFiles are the systemd unit of the kubelet and its drop-ins. There are none under another service manager.
func KubeletUnitFiles(ctx context.Context) []string {
	if !BootedBySystemd() {
		return nil
	}
	paths, _ := Systemctl(ctx, "show", "kubelet", "--value", "--property=FragmentPath,DropInPaths") // a missing kubelet is reported elsewhere
	return strings.Fields(paths)
}
