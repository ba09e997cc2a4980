//go:build campaign && linux

package campaign

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"slipway/test/campaign/history"
)

// testPower follows docs/stopping.md. The fault strikes the stop or the start.
func (c *campaign) testPower() {
	c.arm(120)
	c.insist(onFleet("stop", "--yes", "--output=json"))
	c.story.tell("cut the power of every host")
	c.stopFirmware()
	c.stopFirmware = nil
	hosts := c.fleet.running(controlPlane, worker, etcdHost)
	for _, h := range hosts {
		h.Stop()
	}
	for _, h := range hosts {
		h.Boot()
	}
	c.keepPowered(nil)
	c.awaitHosts()
	c.insist(onFleet("start", "--yes", "--output=json"))
}

// destroy then brings the cluster back from its last backup, on the same hosts. That proves the backup, and that nothing is left in the way.
func (c *campaign) destroy() {
	var system struct{ Metadata struct{ UID string } }
	answer := c.fleet.running(controlPlane)[0].Kubectl("get", "namespace", "kube-system", "--output=json")
	if err := json.Unmarshal([]byte(answer), &system); err != nil {
		c.story.abort("%v", err)
	}
	c.arm(120)
	began := time.Now()
	c.insist(onFleet("destroy", "--yes", "--cluster-id="+system.Metadata.UID, "--output=json"))
	c.history.BackUp(history.Since(began))
	for _, h := range c.fleet.running(controlPlane, worker, etcdHost) {
		if left := h.Shell("find /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/backups/slipway /etc/campaign ! -type d 2>/dev/null || true"); left != "" {
			c.story.fail("%s still has:\n%s", h.Name, left)
		}
	}

	fetched, _ := filepath.Glob(c.fleet.path("fleet-last-*")) // the pattern is well formed
	if len(fetched) == 0 {
		c.story.abort("destroy has left no last backup")
	}
	if err := os.Rename(slices.Max(fetched), c.fleet.path(backupFile)); err != nil {
		c.story.abort("%v", err)
	}
	c.backup = &backup{version: c.fleet.version(), hosts: c.fleet.running(controlPlane, worker)}
	c.restoreOn(pick(c.random, c.fleet.running(controlPlane)...))
}
