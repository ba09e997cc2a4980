package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/ui"
)

// This file has the backups, restores and recoveries of a cluster with etcd hosts.

// furthestDialled is etcd.Client.Furthest. It is nil where the API server has a member of its own.
func (t *task) furthestDialled() (furthest *machine) {
	for _, m := range t.w.dialled(t.m) {
		if m != t.m && m.answers(t.m) && m.votes() && (furthest == nil || m.data.index > furthest.data.index) {
			furthest = m
		}
	}
	return furthest
}

func (t *task) readControlPlane() error {
	err := t.open(node.NoJournal, condition.Backup)
	t.w.session.archive = backup{files: t.m.files}
	return err
}

func (t *task) needSurvivor() error {
	if t.m.runsEtcd() && !t.m.inQuorum {
		return nil
	}
	return finding.Errorf(etcd.QuorumFinding, "its etcd member has stopped, or has its quorum again").Next("run the same command again")
}

// sendBackupFor is save.RunFor.
func (t *task) sendBackupFor() error {
	if err := t.openHost(node.NoJournal, condition.Backup); err != nil {
		return err
	}
	if err := t.needSurvivor(); err != nil {
		return err
	}
	t.w.session.archive.data = t.m.data
	t.events = append(t.events, ui.Event{Type: "data", Data: []byte("archive")})
	return nil
}

func (t *task) saveData(path string) error {
	if err := t.needSurvivor(); err != nil {
		return err
	}
	return t.run(t.does(func() { t.m.keep(backup{path: path, data: t.m.data, dataOnly: true}) }))
}

// hasFounded reports that an earlier run has put a member's backup in place.
func (t *task) hasFounded(from backup) bool {
	data := t.m.data
	return from.dataOnly && data != nil && data.restoredFrom == from.data.cluster && data.restoredAt == from.data.index
}

// foundMember is rejoin.Found.
func (t *task) foundMember(from backup) error {
	m := t.m
	var steps []step
	if !t.hasFounded(from) {
		if m.inQuorum {
			return errInQuorum()
		}
		hold := t.does(func() { m.held, m.etcdHeld, m.founding = true, true, from.path == node.RecoveryFile })
		steps = append(steps, hold, t.does(func() {
			t.moveDataAside()
			t.startAlone(*from.data)
		}))
	}
	start := t.does(func() { m.etcdHeld = false })
	finish := t.does(func() { m.held, m.founding = !m.etcdHost, false })
	return t.run(append(steps, start, finish)...)
}

// withEtcdAt is what objects.PlanEtcdAt stores.
func withEtcdAt(stored config.Stored, endpoints []string) config.Stored {
	return edits.get(edit{stored, fmt.Sprint("etcd at ", endpoints)}, func() settings { return settingsOf(specOf(stored).WithEtcdAt(endpoints)) }).stored
}

func (t *task) storeEtcdAt(servers []string) step {
	return func() error {
		if servers == nil {
			return nil
		}
		if t.m.view() == nil {
			return errNoAPI()
		}
		if dials := read(t.m.view().stored).flags.dials; dials == "" || dials == strings.Join(servers, ",") {
			return nil
		}
		return t.writes(func(d *dataset) { d.stored = withEtcdAt(d.stored, servers) })()
	}
}

// onControlPlane is a backup as restore fits it: with a member of the control plane's own.
func onControlPlane(from backup) backup {
	stored := read(from.data.stored)
	from.files.flags.dials, from.files.retiring = "", false
	if stored.flags.dials == "" {
		return from
	}
	data := *from.data
	data.stored = withEtcdAt(data.stored, nil)
	from.data = &data
	from.files.hasEtcd, from.files.flags.etcd, from.files.etcdVersion = true, stored.flags.etcd, etcdOf(stored.version)
	return from
}

// switchOffEtcdHosts does so for a restore, and gives the way to switch them on again. They keep their old data.
func (o *operator) switchOffEtcdHosts() (switchOn func()) {
	running := without(o.w.machines, func(m *machine) bool { return !m.etcdHost || !m.up() })
	for _, m := range running {
		o.w.tell("  %s is switched off", m.name)
		o.w.powerOff(m)
	}
	return func() {
		o.w.replacedBefore = o.w.newest().data.cluster
		for _, m := range running {
			o.w.powerOn(m, 0)
		}
		o.w.settle()
	}
}

func (w *world) isReplaced(m *machine) bool {
	return m.etcdHost && m.data != nil && m.data.cluster < w.replacedBefore
}

// loseControlPlanes leaves blank hosts in their place, just after a backup. It does nothing unless etcd works on its own hosts.
func (o *operator) loseControlPlanes() command {
	if len(o.file.etcdHosts()) == 0 || o.w.illness(o.file) != "" || o.w.difference(o.file) != "" || o.run(command{verb: backupVerb}) != nil {
		return command{}
	}
	for _, m := range o.w.machines {
		if m.hasServer {
			o.w.tell("  %s is installed anew", m.name)
			m.files, m.rules, m.copies = files{}, nil, nil
		}
	}
	o.w.sleep(2 * nodeGrace)
	return command{verb: applyVerb}
}

// restoreKeepingEtcd is `slipway restore --keep-etcd`.
func (o *operator) restoreKeepingEtcd(address string) bool {
	live := o.w.withAddress(address)
	if !live.inQuorum {
		o.pursue(command{verb: recoverVerb}, 1)
	}
	o.pickControlPlane().images = with(o.pickControlPlane().images, o.archive.files.programs)
	o.w.openToEtcdHosts(o.pickControlPlane())
	return o.w.byHand(o.pickControlPlane(), "slipway restore --keep-etcd "+address, func(t *task) error {
		m := t.m
		if !live.inQuorum {
			return errNoAPI()
		}
		var endpoints []string
		for _, member := range live.data.members {
			if !member.Learner && isEtcdHost(member.Name) {
				endpoints = append(endpoints, member.ClientURLs[0])
			}
		}
		endpoints = sorted(endpoints)
		write := t.does(func() {
			m.files = o.archive.files
			m.hasEtcd, m.flags.dials, m.podsBackAt = false, strings.Join(endpoints, ","), time.Now().Add(restartTime)
			m.restartKubelet()
		})
		store := t.writes(func(d *dataset) { d.stored = withEtcdAt(d.stored, endpoints) })
		return t.run(write, t.awaitHealth, store, t.enlist())
	}) == nil
}

// strayDialled is a host that an API server dials, and that has no member of a cluster. It is nil if there is none.
func (w *world) strayDialled(server *machine, cluster *dataset) *machine {
	if !server.hasServer {
		return nil
	}
	for _, m := range w.dialled(server) {
		if _, listed := cluster.members.WithPeerURL(m.peerURLs()...); !listed {
			return m
		}
	}
	return nil
}

// hasOnlyKeys reports the last control plane, if the operator's backup is too old to take its place beside the etcd hosts.
func (w *world) hasOnlyKeys(m *machine) bool {
	hasTwin := slices.ContainsFunc(w.machines, func(other *machine) bool { return other != m && other.hasServer && other.joined() && !other.lost })
	return m.hasServer && !hasTwin && (m.keys != w.backedUp.keys || m.programs != w.backedUp.programs)
}
