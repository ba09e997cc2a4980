package reset

import (
	"context"
	"errors"
	"os"
	"strings"

	"slipway/internal/host"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planPodNetwork removes what slipway's flannel has left, and nothing of any other pod network.
// The node may get another range of addresses when it joins again. Its first pods would otherwise get addresses from the old one.
func planPodNetwork(_ context.Context, v plan.View) ([]plan.Change, error) {
	// The link leads nowhere until flannel has started. An earlier flannel wrote a plain file.
	target, _ := os.Readlink(render.FlannelCNIFile)
	config, _ := v.ReadFile(render.FlannelCNIFile)
	if target != render.FlannelCNITarget && !strings.Contains(string(config), render.FlannelLeasesDir) {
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
	deleteConfig := plan.Action{Name: "remove " + render.FlannelCNIFile, Do: func(context.Context) error {
		return errors.Join(os.RemoveAll(render.FlannelCNITarget), os.Remove(render.FlannelCNIFile))
	}}
	return []plan.Change{deleteLinks, deleteConfig}, nil
}
