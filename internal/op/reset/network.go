package reset

import (
	"context"
	"strings"

	"slipway/internal/host"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planPodNetwork removes what slipway's flannel has left, and nothing of any other pod network.
// The node may get another range of addresses when it joins again. Its first pods would otherwise get addresses from the old one.
func planPodNetwork(_ context.Context, v plan.View) ([]plan.Change, error) {
	config, err := v.ReadFile(render.FlannelCNIFile)
	if isOurs := err == nil && strings.Contains(string(config), render.FlannelLeasesDir); !isOurs {
		return nil, nil
	}
	deleteLinks := plan.Action{Name: "delete flannel's network interfaces", Do: func(context.Context) error {
		for _, name := range []string{"cni0", "flannel.1", "flannel-v6.1"} {
			if err := host.DeleteLink(name); err != nil {
				return err
			}
		}
		return nil
	}}
	return []plan.Change{deleteLinks, plan.File{Path: render.FlannelCNIFile, Remove: true}}, nil
}
