//go:build campaign && linux

package campaign

// hasEtcdHosts reports a fleet whose etcd runs on hosts of its own.
func (f *fleet) hasEtcdHosts() bool { return len(f.running(etcdHost)) > 0 }

// members are the hosts that run etcd.
func (f *fleet) members() []*host {
	if f.hasEtcdHosts() {
		return f.running(etcdHost)
	}
	return f.running(controlPlane)
}

// moveEtcd takes it to three hosts of its own, or back to the control planes.
func (c *campaign) moveEtcd() {
	if !c.fleet.hasEtcdHosts() {
		c.arm(110, c.addHosts(etcdHost, 3)...)
		c.apply()
		return
	}
	c.story.tell("mark every etcd host absent")
	for _, h := range c.fleet.running(etcdHost) {
		h.absent = true
	}
	c.arm(90, c.fleet.running(controlPlane)...)
	c.apply()
}

func (c *campaign) replaceEtcdHost() { c.replace(etcdHost) }
