//go:build campaign && linux

package campaign

import (
	"os"
	"slices"
	"strings"

	"slipway/test/kubespray"
)

const convertOperation = "convert"

// onAdoptedFile are the operations that need no edit of the fleet's file.
var onAdoptedFile = []string{convertOperation, "reboot", "defragment", "backup"}

// adopt stands in for build. It leaves the cluster as Kubespray has, and the operator with a file that converts it.
func (c *campaign) adopt(cluster *kubespray.Cluster) {
	f := c.fleet
	f.minor = slices.Index(versions, kubespray.Version)
	c.story.tell("adopt three control planes and a worker that Kubespray built at %s", f.version())
	for _, machine := range cluster.ControlPlanes {
		f.hosts = append(f.hosts, &host{Host: machine, role: controlPlane})
	}
	for _, machine := range cluster.Workers {
		f.hosts = append(f.hosts, &host{Host: machine, role: worker})
	}
	c.keepPowered(nil)
	c.lab.Slipway("adopt", "root@"+f.hosts[0].IP, "--convert", "-o", "adopted.yaml").Succeed()
	text, err := os.ReadFile(f.path("adopted.yaml"))
	if err != nil {
		c.t.Fatal(err)
	}
	f.adopted, f.unconverted = string(text), true
	c.clients = startClients(c.t, c.lab, f.machines(controlPlane), c.history, c.secrets)
}

// adoptedText has the manifests by which the cluster is checked.
func (f *fleet) adoptedText() string {
	more := "bundle: " + f.lab.Bundle(f.version()).Dir + "\nmanifests: [secret.yaml, witness.yaml]\n"
	return strings.Replace(f.adopted, "kind: Fleet\n", "kind: Fleet\n"+more, 1)
}

func (c *campaign) convert() {
	c.story.tell("convert the cluster from Kubespray")
	c.arm(90)
	c.apply()
	c.fleet.unconverted = false
	for _, h := range c.fleet.running(controlPlane, worker) {
		if h.Exists(kubespray.KubeletConfig) || h.Exists("/etc/kubernetes/manifests/haproxy.yml") {
			c.story.fail("%s still has Kubespray's kubelet or proxy", h.Name)
		}
	}
}
