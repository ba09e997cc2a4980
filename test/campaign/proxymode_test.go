//go:build campaign && linux

package campaign

import "strings"

// changeProxyMode goes between iptables and nftables. The campaign's hosts share a kernel that need not have IPVS.
func (c *campaign) changeProxyMode() {
	c.fleet.nftables = !c.fleet.nftables
	c.story.tell("change kube-proxy's mode to %s", c.fleet.proxyMode())
	c.arm(25, c.fleet.running(controlPlane, worker)...)
	c.apply()
	for _, h := range c.fleet.running(controlPlane, worker) {
		tables, err := h.Output("nft", "list", "tables")
		if err == nil && strings.Contains(tables, "kube-proxy") != c.fleet.nftables {
			c.story.fail("%s should have only the rules of the %s mode, and has these tables:\n%s", h.Name, c.fleet.proxyMode(), tables)
		}
	}
}

func (f *fleet) proxyMode() string {
	if f.nftables {
		return "nftables"
	}
	return "iptables"
}
