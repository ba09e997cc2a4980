package sim

import (
	"errors"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/node"
	"slipway/internal/op/restore"
)

// recovering is node.Recovering.
func (m *machine) recovering() bool {
	_, hasFile := m.copyAt(node.RecoveryFile)
	return hasFile && (m.began(node.Restore) || m.held && m.founding)
}

// survivorBackup is the one that the host made before it left etcd. It is nil unless the host waits to join again.
func (m *machine) survivorBackup() *backup {
	for _, held := range slices.Backward(m.copies) {
		if m.held && strings.HasPrefix(held.path, node.SafetyFolder+"/survivor-") {
			return &held
		}
	}
	return nil
}

func (m *machine) log() (etcd.Log, error) {
	if m.data == nil || m.damaged {
		return etcd.Log{}, errors.New("its log cannot be read")
	}
	return etcd.Log{Cluster: etcd.ID(m.data.cluster), Committed: uint64(m.data.index)}, nil
}

// lineage has revisions that grow with each new cluster, as the clock makes the real ones.
func (m *machine) lineage() etcd.Lineage {
	log, err := m.log()
	if err != nil {
		return etcd.Lineage{}
	}
	return etcd.Lineage{Cluster: log.Cluster, Revision: int64(m.data.cluster)<<32 + int64(m.data.index)}
}

func (t *task) needMember() error {
	if t.m.hasEtcd {
		return nil
	}
	return finding.Errorf(etcd.QuorumFinding, "it runs no member of etcd").Next("an external etcd is recovered with its own tools")
}

func (t *task) readMember() (etcd.State, error) {
	m := t.m
	state := etcd.State{Running: m.runsEtcd(), Left: m.etcdHeld}
	if state.Lineage = m.lineage(); m.etcdHeld && state.Lineage.Cluster == 0 {
		state.Lineage = m.lineageBefore
	}
	if state.Running {
		state.HasLeader = new(m.inQuorum)
	}
	if m.expired {
		state.Expired = []string{"etcd-server", "etcd-peer"}
	}
	var err error
	state.Log, err = m.log()
	if err != nil {
		state.LogProblem = err.Error()
	}
	state.Health, err = t.w.health(m)
	if err != nil {
		state.Silence = err.Error()
	}
	return state, t.needMember()
}

func (t *task) copyMember(asked agent.CopyMember) error {
	m := t.m
	if err := t.needMember(); err != nil || m.data == nil {
		return err
	}
	steps := []step{t.does(func() { m.keep(backup{path: asked.Path, data: m.data}) })}
	if !m.held || asked.DataOnly && !m.etcdHeld { // only a log is ever damaged here, and the backup is made without that
		steps = append(steps, t.does(func() { m.keep(backup{path: asked.Backup, data: m.data, files: m.files, dataOnly: asked.DataOnly}) }))
	}
	return t.run(steps...)
}

func (t *task) prepareRecovery(asked agent.PrepareRecovery) error {
	if !t.m.runsEtcd() {
		return finding.Errorf("EtcdUnreachable", "its etcd has the most writes, but does not run, so it cannot be backed up").
			Next("see `slipway doctor`, and run the same command again; to recover from another member, switch this host off")
	}
	var err error
	if asked.DataOnly {
		err = t.saveData(asked.Path)
	} else {
		err = t.saveAside(asked.Path, false)
	}
	if err != nil {
		return err
	}
	saved, _ := t.m.copyAt(asked.Path)
	err = t.checkRestore(saved, asked.Leaving)
	t.judgeRefusal(err)
	return err
}

// recoverEtcd is restore.Recover.
func (t *task) recoverEtcd(asked restore.Recovery) error {
	m := t.m
	if !m.recovering() {
		saved, exists := m.copyAt(asked.Path)
		if now, _ := m.log(); now != asked.Log || !exists {
			return finding.Errorf("PlanOutdated", "the member has gone on since its backup was planned, so it was left as it is").
				Next("run the same command again, which shows a new plan")
		}
		saved.path = node.RecoveryFile
		m.keep(saved)
	}
	saved, _ := m.copyAt(node.RecoveryFile)
	return t.restore(saved)
}

func (t *task) finishRecovery() error {
	if !t.m.recovering() {
		return finding.Errorf("PlanOutdated", "no recovery is under way here").Next("run the same command again, which shows a new plan")
	}
	return t.recoverEtcd(restore.Recovery{})
}

// leaveEtcd is rejoin.Leave.
func (t *task) leaveEtcd() error {
	m := t.m
	if m.inQuorum {
		return errInQuorum()
	}
	hold := t.does(func() {
		if !m.held {
			m.lineageBefore = m.lineage()
		}
		m.held, m.etcdHeld, m.founding = true, m.hasEtcd, false
	})
	return t.run(hold, t.does(t.deleteData))
}

func errInQuorum() error {
	return finding.Errorf(etcd.QuorumFinding, "this node's etcd member is part of a working quorum, so its data stays").
		Next("see `slipway etcd members` here; a member leaves a working cluster with `slipway reset`")
}

// rejoinEtcd is rejoin.Run.
func (t *task) rejoinEtcd(clientURLs, servers []string) error {
	m := t.m
	if !m.held {
		return nil
	}
	at := slices.IndexFunc(clientURLs, func(url string) bool {
		member := t.w.withAddress(config.HostOf(url))
		return member.inQuorum && member.answers(m)
	})
	if at < 0 {
		return etcd.Unreachable(errors.New("connection refused"))
	}
	server := t.w.withAddress(config.HostOf(clientURLs[at]))
	var steps []step
	if m.data != nil && m.data.cluster != server.data.cluster { // its leaving was cut off
		steps = append(steps, t.does(t.deleteData))
	}
	if m.hasEtcd {
		steps = append(steps, func() error { return t.checkJoin(server.data) })
		steps = append(steps, t.joinEtcd(func() *dataset { return server.data })...)
	} else if read(server.data.stored).flags.dials == "" {
		return finding.Errorf(etcd.QuorumFinding, "it has no etcd member, and since a restore each control plane needs one").
			Next("run `slipway reset` there, and then the same command again")
	}
	if m.etcdHost {
		return t.run(append(steps, t.does(func() { m.held = false }))...)
	}
	release := t.does(func() {
		if m.flags.dials != "" && servers != nil {
			m.flags.dials = strings.Join(servers, ",")
		}
		m.held = false
		m.restartKubelet()
	})
	return t.run(append(steps, func() error {
		// The node counts as waiting until all of this is done.
		if err := release(); err != nil {
			return err
		}
		if m.addressGone { // apply does the rest
			return nil
		}
		if err := t.storeEtcdAt(servers)(); err != nil {
			m.held = true
			return err
		}
		return t.enlist()()
	})...)
}
