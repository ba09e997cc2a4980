package sim

import (
	"cmp"
	"slices"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/op/regroup"
)

// detour is a member's state on its way to a new address.
type detour struct {
	// regrouping is the journal, and behindProxy the manifest's variable. The proxy runs only while the task does.
	regrouping, behindProxy, proxyRuns bool
}

// dials reports that a member finds another by its own list. One direction is enough for the two to talk.
func (m *machine) dials(other *machine) bool {
	if m.behindProxy {
		return m.proxyRuns
	}
	listed, _ := m.data.member(other.memberID)
	return slices.Contains(listed.PeerURLs, other.peerURLs()[0])
}

// comeUpElsewhere cuts the power of every listed host, and boots it at a new address. The first two control planes swap theirs.
func (o *operator) comeUpElsewhere() command {
	w := o.w
	if !o.canMove() {
		return command{verb: applyVerb}
	}
	var moving []*machine
	for _, name := range o.file.present() {
		if m := w.named(name); m.up() {
			w.powerOff(m)
			moving = append(moving, m)
		}
	}
	rest := moving
	if len(moving) > 2 {
		first, second := moving[0].listedAddress(), moving[1].listedAddress()
		w.listAt(moving[0], second, false)
		w.listAt(moving[1], first, false)
		rest = moving[2:]
	}
	for _, m := range rest {
		w.renumber(m, false)
	}
	for _, m := range moving {
		w.powerOn(m, 0)
	}
	w.settle()
	return command{verb: applyVerb}
}

// readMovedMember is regroup.Look.
func (t *task) readMovedMember(move regroup.Move) regroup.Member {
	m := t.m
	member := regroup.Member{HasLeader: m.inQuorum, Held: m.etcdHeld, Name: m.memberName, PeerURLs: []string{config.EtcdPeerURL(move.To)}}
	if m.expired {
		member.Expired = []string{"etcd-server", "etcd-peer"}
	}
	log, err := m.log()
	if err != nil {
		member.LogProblem = err.Error()
		return member
	}
	member.Log, member.Known = log, m.data.members
	member.Log.Member = m.memberID
	return member
}

// regroup is regroup.Run.
func (t *task) regroup(goal regroup.Goal) error {
	m, meets := t.m, len(goal.Places) > 0
	command := condition.Recover
	if meets {
		command = condition.Move
	}
	if err := t.openHost(node.Regroup, command); err != nil {
		return err
	}
	t.rescues, t.regroups = true, true
	defer func() { m.proxyRuns = false }()
	restart := func(behindProxy bool) step {
		return t.does(func() {
			m.detour = detour{regrouping: true, behindProxy: behindProxy, proxyRuns: behindProxy}
			m.memberAt, m.etcdBackAt = goal.To, time.Now().Add(restartTime)
			if goal.To == m.address {
				m.memberAt = ""
			}
			m.restartKubelet()
		})
	}
	finish := t.does(func() { m.regrouping = false })
	if !meets {
		return t.run(restart(false), func() error { t.w.sleep(restartTime); return nil }, finish)
	}
	store := func() error {
		change, needed := goal.Places.Next(m.data.members)
		for ; needed; change, needed = goal.Places.Next(m.data.members) {
			t.w.write(m, func(d *dataset) {
				member, _ := d.member(change.ID)
				member.PeerURLs = change.PeerURLs
				d.putMember(member)
			})
		}
		return nil
	}
	return t.run(restart(true), func() error { return t.onceInQuorum(store) }, restart(false), func() error { return t.onceInQuorum(finish) })
}

func (t *task) onceInQuorum(next step) error {
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); t.w.sleep(restartTime) {
		if !t.alive() {
			return errPowerOff
		}
		if t.m.inQuorum {
			return next()
		}
	}
	return finding.Errorf(regroup.Finding, "its etcd member has not found a quorum at the new addresses").Next("run the same command again")
}

// restoreAtNewAddress is a restore on a host that has lost the address in the backup.
func (m *machine) restoreAtNewAddress() {
	m.detour = detour{}
	if m.addressGone {
		m.address, m.network = cmp.Or(m.coming, m.address), network{}
	}
}
