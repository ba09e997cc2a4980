package agent

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"

	"slipway/internal/condition"
	"slipway/internal/host"
	"slipway/internal/op/power"
	"slipway/internal/ranges"
	"slipway/internal/render"
)

// ReadPodNetwork asks what flannel has set up on a host.
type ReadPodNetwork struct{}

// PodNetwork is zero until flannel has started.
type PodNetwork struct {
	// Own are the ranges from which the host's pods get their addresses, and Networks those that flannel takes for the cluster's.
	Own, Networks ranges.List
}

func (ReadPodNetwork) answer(context.Context, env) (found PodNetwork, err error) {
	content, err := os.ReadFile(render.FlannelCNIFile)
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	if err != nil {
		return found, err
	}
	found.Own, found.Networks, err = render.ParseFlannelCNI(content)
	return found, err
}

// RenewPodNetwork gives a host's pods new addresses, from the ranges that its Node has now.
type RenewPodNetwork struct {
	// KeepsFlannel is for a node whose flannel serves those ranges already.
	KeepsFlannel bool
}

// Effects implements Change.
func (RenewPodNetwork) Effects() Effects {
	return Effects{Command: condition.ChangeRanges, RestartsKubelet: true, DisturbsPods: true, EndsPods: true, ChangesPodNetwork: true}
}

func (t RenewPodNetwork) carryOut(ctx context.Context, e env) error {
	return power.RenewNetwork{Options: e.Options, KeepsFlannel: t.KeepsFlannel}.Run(ctx)
}

// DropOldRoutes removes flannel's routes to ranges that no Node has any more. flanneld does so only if it runs when the Node is deleted.
type DropOldRoutes struct{ Keep ranges.List }

// Effects implements Change.
func (DropOldRoutes) Effects() Effects {
	return Effects{Command: condition.Prepare, ChangesTraffic: true}
}

func (t DropOldRoutes) carryOut(context.Context, env) error {
	for _, link := range render.FlannelLinks() {
		if err := host.DeleteRoutes(link, func(destination netip.Prefix) bool { return !t.Keep.Holds(destination) }); err != nil {
			return err
		}
	}
	return nil
}
