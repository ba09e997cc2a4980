package kernel

import (
	"context"
	"fmt"
	"os"
	"strings"

	"slipway/internal/plan"
)

const kubeletSettingsFile = "/etc/sysctl.d/91-slipway-kubelet.conf"

// ForKubelet makes, now and at each boot, the settings that a kubelet makes by itself unless it has protectKernelDefaults.
// With that it exits when one differs.
func (k Kernel) ForKubelet(v plan.View) []plan.Change {
	var content []byte
	var actions []plan.Change
	for _, setting := range []struct{ name, value string }{
		{"vm.overcommit_memory", "1"}, {"vm.panic_on_oom", "0"}, {"kernel.panic", "10"}, {"kernel.panic_on_oops", "1"},
		{"kernel.keys.root_maxkeys", "1000000"}, {"kernel.keys.root_maxbytes", "25000000"},
	} {
		content = fmt.Appendf(content, "%s = %s\n", setting.name, setting.value)
		path := k.Root + "/proc/sys/" + strings.ReplaceAll(setting.name, ".", "/")
		if now, err := v.ReadFile(path); err == nil && strings.TrimSpace(string(now)) != setting.value {
			set := func(context.Context) error { return os.WriteFile(path, []byte(setting.value+"\n"), 0o644) }
			actions = append(actions, plan.Action{Name: "set " + setting.name + " to " + setting.value, Do: set})
		}
	}
	return append([]plan.Change{plan.File{Path: k.Root + kubeletSettingsFile, Content: content, Mode: 0o644}}, actions...)
}
