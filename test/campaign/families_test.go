//go:build campaign && linux

package campaign

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/netprobe"
)

const podsIPv6, servicesIPv6 = "fd00:244::/56", "fd00:96::/112"

// subnets are the file's podSubnet and serviceSubnet.
func (f *fleet) subnets() (pods, services string) {
	if f.dualStack {
		return f.podRange.String() + "," + podsIPv6, f.services.subnet.String() + "," + servicesIPv6
	}
	return f.podRange.String(), f.services.subnet.String()
}

// changeFamilies adds IPv6, or takes it away. No Service of the campaign's uses it.
func (c *campaign) changeFamilies() {
	c.fleet.dualStack = !c.fleet.dualStack
	pods, services := c.fleet.subnets()
	c.story.tell("give the pods %s and the Services %s", pods, services)
	c.arm(150)
	c.apply()
}

// checkFamilies wants IPv6 on a Node and its pods if the file has it, and on neither if not.
func (c *campaign) checkFamilies(node corev1.Node, pods []corev1.Pod) error {
	want := c.fleet.dualStack
	differs := func(pod corev1.Pod) bool {
		return runsInRangeOf(pod, node) && netprobe.HasFamily(&pod, config.IPv6) != want
	}
	if (len(node.Spec.PodCIDRs) == 2) != want || slices.ContainsFunc(pods, differs) {
		return fmt.Errorf("%s has %s, and it or its pod differs from the file, which is dual-stack: %t", node.Name, node.Spec.PodCIDRs, want)
	}
	return nil
}
