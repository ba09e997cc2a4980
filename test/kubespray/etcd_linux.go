package kubespray

import (
	"slices"

	"slipway/test/harness"
)

const issueScript = "/usr/local/bin/etcd-scripts/make-ssl-etcd.sh"

func (c *Cluster) buildEtcd() {
	c.t.Helper()
	for _, h := range c.Etcd {
		c.put(h, issueScript, "700")
		c.put(h, "/usr/local/bin/etcdctl.sh", "750")
		c.put(h, "/etc/etcd.env", "640")
		c.put(h, "/etc/systemd/system/etcd.service", "644")
	}
	c.issue(slices.Concat(named("member", c.Etcd), named("admin", c.Etcd), named("node", c.ControlPlanes)))
	c.run("start-etcd.sh", c.Etcd...)
}

// ReissueEtcdClients gives each API server a new node-NAME.pem and key under the same CA, as a second run of Kubespray does.
// It restarts nothing.
func (c *Cluster) ReissueEtcdClients() {
	c.t.Helper()
	c.issue(named("node", c.ControlPlanes))
}

func named(kind string, hosts []*harness.Host) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, kind+"-"+h.Name)
	}
	return names
}

// issue makes certificates on the first etcd host. Every etcd host gets all files, and any other control plane only those that it uses.
func (c *Cluster) issue(names []string) {
	c.t.Helper()
	c.Etcd[0].Run(append([]string{issueScript}, names...)...)
	for _, h := range c.Etcd[1:] {
		c.copyCertificates(h, ".")
	}
	for _, cp := range c.ControlPlanes {
		if !slices.Contains(c.Etcd, cp) {
			c.copyCertificates(cp, "ca.pem", "node-"+cp.Name+".pem", "node-"+cp.Name+"-key.pem")
		}
	}
}

func (c *Cluster) copyCertificates(to *harness.Host, names ...string) {
	c.t.Helper()
	archive := c.Etcd[0].Run(append([]string{"tar", "--create", "--directory", EtcdCertificates}, names...)...)
	const unpack = `install -d -m 700 "${0%/*}" "$0" && tar --extract --no-overwrite-dir --directory "$0"`
	to.StartWithInput(archive, "sh", "-c", unpack, EtcdCertificates).Succeed()
}
