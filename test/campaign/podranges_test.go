//go:build campaign && linux

package campaign

import "net/netip"

// changePodRange widens a range of the usual size, or leaves it for another.
func (c *campaign) changePodRange() {
	const usualBits = 16
	old := c.fleet.podRange
	switch {
	case pick(c.random, "wider", "another") == "wider" && old.Bits() == usualBits:
		c.fleet.podRange = netip.PrefixFrom(old.Addr(), usualBits-1)
		c.arm(12)
	case old.Contains(netip.MustParseAddr("10.244.0.0")):
		c.fleet.podRange = netip.MustParsePrefix("172.28.0.0/16")
		c.arm(70)
	default:
		c.fleet.podRange = netip.MustParsePrefix("10.244.0.0/16")
		c.arm(70)
	}
	c.story.tell("change the pod range from %s to %s", old, c.fleet.podRange)
	c.apply()
}
