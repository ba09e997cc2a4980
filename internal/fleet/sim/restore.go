package sim

import (
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/ui"
)

// archive is `slipway backup`. Without a quorum it has what the host's own member has.
func (t *task) archive(needQuorum bool) (backup, error) {
	m := t.m
	if !m.hasServer {
		return backup{}, finding.Errorf("", "this machine is not a control plane").Next("run this on a control plane")
	}
	if err := t.open(node.NoJournal, condition.Backup); err != nil {
		return backup{}, err
	}
	if m.view() != nil && m.via.answers(m) {
		return backup{data: m.view(), files: m.files}, nil
	}
	if m.answers(m) && !needQuorum {
		return backup{data: m.data, files: m.files, passedOver: t.w.leader()}, nil
	}
	health, err := t.w.health(m)
	if err != nil {
		return backup{}, err
	}
	if furthest := t.furthestDialled(); !health.HasQuorum() && !needQuorum && furthest != nil {
		return backup{data: furthest.data, files: m.files, passedOver: t.w.leader()}, nil
	}
	if !health.HasQuorum() {
		return backup{}, health.Findings(program)
	}
	return backup{data: t.w.leader().data, files: m.files}, nil
}

func (t *task) sendBackup(needQuorum bool) error {
	held, err := t.archive(needQuorum)
	if err == nil {
		t.w.session.archive, t.w.fetched = held, held.data
		t.events = append(t.events, ui.Event{Type: "data", Data: wholeArchive()})
	}
	return err
}

func (t *task) saveAside(path string, needQuorum bool) error {
	held, err := t.archive(needQuorum)
	if err != nil {
		return err
	}
	held.path = path
	return t.run(t.does(func() { t.m.keep(held) }))
}

// checkRestore is the preflight of a restore. leaving are the peer URLs of members that will be stopped first.
func (t *task) checkRestore(from backup, leaving []string) error {
	for _, other := range t.w.machines {
		_, listed := from.data.members.WithPeerURL(other.peerURLs()...)
		if other != t.m && listed && other.runsEtcd() && t.m.reaches(other) && !slices.Contains(leaving, other.peerURLs()[0]) {
			return finding.Errorf("RestoreMembers", "the old etcd still runs on %s", other.name).
				Next("run `slipway reset` on %s, which deletes its etcd data, or shut it down", other.name)
		}
	}
	if from.dataOnly {
		return nil
	}
	return t.needImages(from.files.programs)
}

// restore is `slipway restore`.
func (t *task) restore(from backup) error {
	m := t.m
	if err := t.checkRestore(from, nil); err != nil && !t.hasFounded(from) {
		return err
	}
	if from.dataOnly {
		return t.foundMember(from)
	}
	from = onControlPlane(from)
	stop := t.does(func() {
		// The journals of other operations describe the node that is being replaced.
		m.unfinished, m.standing = []node.Operation{node.Restore}, node.Restore
		m.hasEtcd, m.hasServer = false, false
	})
	swap := t.does(func() {
		m.files = from.files
		m.restoreAtNewAddress()
		t.moveDataAside()
		data := *from.data
		data.backupsPaused = data.backupsPaused || from.path != node.RecoveryFile
		t.startAlone(data)
		m.podsBackAt = time.Now().Add(restartTime)
		m.restartKubelet()
	})
	return t.run(stop, swap, t.awaitHealth, t.enlist(), t.finish(node.Restore))
}

// resumeBackups is save.Resume.
func (t *task) resumeBackups() error {
	if err := t.open(node.NoJournal, condition.ResumeBackups); err != nil {
		return err
	}
	if t.m.began(node.Restore) {
		return finding.Errorf("BackupsPaused", "scheduled backups wait, since a restore is unfinished on this host").
			Next("finish it with the same `slipway restore` or `slipway etcd recover`")
	}
	if !t.m.serves() {
		return errNoAPI()
	}
	return t.run(t.writes(func(d *dataset) { d.backupsPaused = false }))
}
