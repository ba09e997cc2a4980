//go:build campaign && linux

package campaign

import "fmt"

// comeUpElsewhere cuts the power of every host while the clients write, and boots each at a new address. Two members swap theirs.
// The history is told of no loss, so every acknowledged write must be there afterwards.
func (c *campaign) comeUpElsewhere() {
	c.story.tell("cut the power of every host")
	c.stopFirmware()
	c.stopFirmware = nil
	hosts, members := c.fleet.running(controlPlane, worker, etcdHost), c.fleet.members()
	for _, h := range hosts {
		h.Stop()
	}
	addresses := map[*host]string{members[0]: members[1].IP, members[1]: members[0].IP}
	for _, h := range hosts {
		if addresses[h] == "" {
			c.fleet.moves++
			addresses[h] = fmt.Sprint("198.51.100.", 1+c.fleet.moves)
		}
		c.story.tell("boot %s at %s", h.Name, addresses[h])
		c.lab.BootAt(h.Host, addresses[h])
	}
	c.keepPowered(nil)
	c.awaitHosts()
	c.arm(40, members...)
	c.apply()
}
