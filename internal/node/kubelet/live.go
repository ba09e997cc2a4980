package kubelet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Comparable leaves out of a config's Meaning what the node's own flags override, and what the kubelet hides or takes from the runtime.
func Comparable(spec *config.Spec, settings map[string]string) map[string]string {
	flags := render.KubeletArgs(spec, false)
	settings = maps.Clone(settings)
	maps.DeleteFunc(settings, func(key, _ string) bool {
		return key == "cgroupDriver" || strings.HasPrefix(key, "staticPodURLHeader") ||
			slices.ContainsFunc(flags, func(flag config.Arg) bool { return sets(flag, key) })
	})
	return settings
}

// Unused words each of the settings that a node's kubelet does not run with. A worker's own credentials may not ask for that.
func Unused(ctx context.Context, client *kube.Client, node string, settings map[string]string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	answer, err := kube.Get[struct {
		Config config.Document `json:"kubeletconfig"`
	}](ctx, client, kube.Nodes.Named(node)+"/proxy/configz")
	if err != nil {
		return nil, err
	}
	var unused []string
	live := answer.Config.Meaning()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		running, shown := live[key]
		if !shown {
			running = "unset"
		}
		if running != settings[key] {
			unused = append(unused, fmt.Sprintf("%s is %s, not %s", key, running, settings[key]))
		}
	}
	return unused, nil
}

// NotUsing is the finding for what Unused gives.
func NotUsing(unused ...string) finding.Finding {
	return finding.Errorf(OverrideFinding, "the kubelet does not use all of its config").Quoting(unused...).
		Next("remove what overrides it: a flag in the kubelet's service or in /etc/default/kubelet, or a file in its --config-dir")
}

// ProveLive asks a kubelet that has just restarted for its config, through the API. One that cannot be asked gets a warning.
func ProveLive(ctx context.Context, client *kube.Client, node string, settings map[string]string) finding.List {
	const patience = 20 * time.Second
	var unused []string
	err := wait.Until(ctx, patience, func(ctx context.Context) (err error) {
		unused, err = Unused(ctx, client, node, settings)
		return err
	})
	switch {
	case err != nil:
		return finding.List{finding.Warnf(OverrideFinding, "the kubelet has restarted, but its live config cannot be read").Quoting(err.Error())}
	case len(unused) > 0:
		return finding.List{NotUsing(unused...)}
	}
	return nil
}
