//go:build campaign && linux

package campaign

import "fmt"

// moveHost gives one host an address in another subnet. It keeps its old one meanwhile, or loses it at once.
func (c *campaign) moveHost() {
	h := pick(c.random, c.fleet.running(controlPlane, worker, etcdHost)...)
	c.fleet.moves++
	address := fmt.Sprint("198.51.100.", 1+c.fleet.moves)
	// A test host's second address does not outlast a cut of its power.
	if pick(c.random, "beside", "instead") == "beside" && c.fault.kind != powerCut {
		c.story.tell("give %s the address %s beside its own", h.Name, address)
		c.lab.AddAddress(h.Host, address)
		h.comingIP = address
		c.arm(40, h)
		c.apply()
		c.story.tell("take its old address away")
		c.lab.KeepOnly(h.Host, address)
		h.comingIP = ""
	} else {
		c.story.tell("give %s the address %s instead of its own", h.Name, address)
		c.lab.KeepOnly(h.Host, address)
		c.arm(30, h)
	}
	c.apply()
}
