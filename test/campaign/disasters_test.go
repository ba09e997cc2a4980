//go:build campaign && linux

package campaign

import (
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/test/campaign/history"
)

const backupFile = "cluster.backup"

// backup is what the operator knows of the backup's file.
type backup struct {
	version string
	onTrial bool
	hosts   []*host
	// hasOldKeys is set once a rotation has followed it.
	hasOldKeys bool
}

func (c *campaign) backUp() {
	c.arm(1, c.fleet.running(controlPlane)[0])
	c.takeBackup()
}

func (c *campaign) takeBackup() {
	taken := c.insist(onFleet("backup", backupFile, "--overwrite", "--output=json"))
	c.history.BackUp(taken.span)
	c.backup = &backup{version: c.fleet.version(), onTrial: c.fleet.onTrial, hosts: c.fleet.running(controlPlane, worker)}
	c.insist(command{args: []string{"restore", "--verify-only", backupFile}})
}

// restore follows docs/backup.md. It leaves it to slipway to say what must become of the other control planes.
func (c *campaign) restore() {
	// The kubelets must suit the backup's version.
	if c.backup == nil || c.backup.version != c.fleet.version() || c.backup.onTrial {
		c.takeBackup()
		c.awaitWrites()
	}
	target := pick(c.random, c.fleet.running(controlPlane)...)
	c.arm(120, target)
	c.restoreOn(target)
}

func (c *campaign) restoreOn(target *host) {
	const path = "/root/" + backupFile
	target.Upload(c.fleet.path(backupFile), path)
	restore := command{host: target, args: []string{"restore", path, "--yes", "--output=json"}}
	cutOff := false
	restore.ended = func(o outcome) {
		refused := slices.ContainsFunc(o.errors(), func(f finding.Finding) bool { return f.Name == "RestoreMembers" })
		switch {
		case refused:
		case o.Status == 0 && !cutOff:
			c.history.Restore(o.span)
		default:
			c.history.MayRestore(o.span)
			cutOff = true
		}
	}
	c.insist(restore)

	if c.backup.hasOldKeys {
		for _, h := range c.fleet.running(worker) {
			c.insist(command{host: h, args: []string{"reset", "--force"}})
		}
	}
	for _, h := range c.backup.hosts {
		if h.gone {
			c.story.tell("list %s as absent, since the backup has it", h.Name)
			c.fleet.hosts = append(c.fleet.hosts, h)
		}
	}
	c.apply()
}

// recoverQuorum follows docs/bad-night.md.
func (c *campaign) recoverQuorum() {
	members := c.fleet.members()
	survivor := pick(c.random, members...)
	lost := slices.DeleteFunc(members, func(h *host) bool { return h == survivor })
	server := survivor
	if survivor.role == etcdHost {
		server = c.fleet.running(controlPlane)[0]
	}

	began := time.Now()
	if survivor.role == etcdHost { // of two members, each has every write that a read has seen
		c.switchOff(lost[1])
	}
	c.await("a read through the survivor", func() error {
		began = time.Now()
		return c.clients.readAll(server.Host)
	})
	c.history.Committed(history.Since(began))
	for _, h := range lost {
		if !h.gone {
			c.switchOff(h)
		}
	}
	c.history.LoseQuorum(history.Since(time.Now()))
	c.arm(50, survivor)

	recovery := onFleet("etcd", "recover", "--yes", "--output=json")
	recovery.alreadyDone = func(f finding.Finding) bool { return strings.Contains(f.Summary, "etcd has its quorum") }
	c.insist(recovery)

	for _, h := range lost {
		h.absent = true
	}
	c.addHosts(survivor.role, len(lost))
	c.apply()
}
