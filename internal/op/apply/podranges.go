package apply

import (
	"encoding/json"
	"slices"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/podrange"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/ranges"
)

// recallPodRangeChange keeps a fleet's note in the journal. A fleet that finishes this change while no API server answers cannot tell it.
func (c *change) recallPodRangeChange(v plan.View) error {
	text, err := v.Remember("pod-range-change", func() (string, error) {
		encoded, err := json.Marshal(c.file.PodRangeChange)
		return string(encoded), err
	})
	if err != nil || c.file.PodRangeChange != nil {
		return err
	}
	return json.Unmarshal([]byte(text), &c.file.PodRangeChange)
}

// recallPodRanges finds an interrupted run that was for other ranges. flannel and kube-proxy may have those, though the stored config has not.
func (c *change) recallPodRanges(v plan.View) error {
	wanted := c.shared.Cluster.Networking.PodSubnet
	earlier, err := v.Remember("pod-ranges", func() (string, error) { return wanted, nil })
	c.leavesOtherRanges = earlier != wanted
	if c.leavesOtherRanges && c.shared.ControlPlane && c.shared.KubeProxy.String("clusterCIDR") == earlier {
		c.shared.KubeProxy = c.shared.KubeProxy.With(wanted, "clusterCIDR")
	}
	return err
}

// keepPodsOffTheProxy gives NO_PROXY the new pod ranges. It goes by the history too, since a control plane may be behind the stored config.
func (c *change) keepPodsOffTheProxy() {
	known := []ranges.List{c.stored.PodRanges()}
	for _, earlier := range c.history.Earlier {
		if earlier.Needs.PodSubnet != "" {
			known = append(known, ranges.ListOf(earlier.Needs.PodSubnet))
		}
	}
	for _, list := range known {
		c.shared.ExtendNoProxy(slices.DeleteFunc(c.shared.PodRanges(), list.Holds))
	}
}

// checkPodRanges judges podSubnet, and the controller manager that is to get it.
func (c *change) checkPodRanges(v plan.View) finding.List {
	change := podrange.Change{File: c.file, Stored: c.stored, Next: c.shared, Nodes: c.nodes, Networks: check.HostNetworks(), Ignored: c.Ignored}
	found := change.Check()
	old := node.Manifest(v, c.wanted.Layout, layout.ControllerManager)
	if old == nil || !c.wanted.ControlPlane || len(found.With(finding.Error)) > 0 && c.stored.RunsFlannel() {
		return found
	}
	next, _, err := (&staticpod.Rollout{Spec: c.wanted}).Pod(v, layout.ControllerManager)
	if err != nil { // check.Config reports a pod that does not render
		return found
	}
	return append(change.CheckControllerManager(old, next), found...)
}
