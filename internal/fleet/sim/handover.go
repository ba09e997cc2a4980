package sim

import (
	"path"
	"slices"
	"strings"
	"time"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/node"
	"slipway/internal/node/copies"
)

// backups leaves out the data that was moved aside in etcd's own folder.
func (m *machine) backups() []backup {
	return without(m.copies, func(held backup) bool { return strings.HasPrefix(held.path, "member.") })
}

func (t *task) listBackups() (listed []copies.Copy) {
	for _, held := range t.m.backups() {
		listed = append(listed, copies.Copy{Path: held.path, Name: path.Base(held.path)})
	}
	return listed
}

func (t *task) sendBackups() error {
	t.w.session.handed = t.m.backups()
	return nil
}

// keepBackups is copies.Keep. It gives each copy a name that no copy or recovery of this host has.
func (t *task) keepBackups(listed []copies.Copy) error {
	handed := t.w.session.handed
	t.w.session.handed = nil
	if len(handed) != len(listed) {
		return finding.Errorf("BackupHandOver", "cannot keep the backups of the host that leaves").Next("run the same command again")
	}
	return t.run(t.does(func() {
		for _, held := range handed {
			held.path = node.SafetyPath("handed", time.Now()) + "-" + path.Base(held.path)
			t.m.keep(held)
		}
	}))
}

// leave is the reset of a host that leaves its fleet, which also deletes the backups that it is told are kept elsewhere.
func (t *task) leave(asked agent.Reset) error {
	m := t.m
	if err := t.resetWith(asked.MustLeaveEtcd); err != nil {
		return err
	}
	before := m.copies
	m.copies = without(before, func(held backup) bool {
		return slices.ContainsFunc(asked.Leaving.KeptElsewhere, func(kept copies.Copy) bool { return kept.Path == held.path })
	})
	for _, held := range before {
		if !slices.ContainsFunc(t.w.machines, func(other *machine) bool { return other.holds(held.data) }) {
			t.w.fail("the only copy of the backup %s was deleted on %s", held.path, m.name)
		}
	}
	return nil
}

func (m *machine) holds(data *dataset) bool {
	return slices.ContainsFunc(m.copies, func(held backup) bool { return held.data == data })
}
