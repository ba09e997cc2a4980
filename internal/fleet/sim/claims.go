package sim

import (
	"fmt"
	"slices"

	"slipway/internal/fleet/agent"
	"slipway/internal/node/virtualip"
	"slipway/internal/rotation"
)

// report is what a command that succeeded has said.
type report struct {
	// steps are those of its plans.
	steps          []string
	version, trial string
	// keys are those that it has rotated, and leftOut the control planes that a recovery has gone on without.
	keys    []rotation.Subject
	leftOut []string
	// ready has each Node's readiness, as status shows it.
	ready map[string]bool
	// held is the virtual IP as status shows it, and kubeconfig the file that apply has written.
	held       *virtualip.Status
	kubeconfig string
	// written is a backup's content, or the file that adopt wrote.
	written []byte
}

func (m model) boots() map[string]int {
	boots := map[string]int{}
	for _, host := range m.machines {
		boots[host.name] = host.boot
	}
	return boots
}

// newest is the host with the latest data: the quorum may have been lost since the command ended.
func (m model) newest() *machine {
	var newest *machine
	for _, host := range m.machines {
		if host.data == nil || host.expelled {
			continue
		}
		later := newest == nil || host.data.cluster > newest.data.cluster
		if later || host.data.cluster == newest.data.cluster && host.data.index > newest.data.index {
			newest = host
		}
	}
	return newest
}

// calm reports that no listed host is down or cut off.
func (o *operator) calm() bool {
	return !slices.ContainsFunc(o.file.present(), func(name string) bool {
		m := o.w.named(name)
		return m.off || m.isolated || m.serverCrashes || m.etcdCrashes
	})
}

// untrue says what a command that succeeded has not done, or is "".
func (o *operator) untrue(c command, said report, before model, s *session) string {
	if untrue := o.untrueOfGates(); untrue != "" && (c.verb == applyVerb || c.verb == rebootVerb) {
		return untrue
	}
	switch c.verb {
	case applyVerb:
		return o.untrueOfApply(said)
	case rotateVerb:
		return o.untrueOfRotation(c, said, before)
	case verifyVerb:
		return o.untrueOfVerify(s)
	case stopVerb, startVerb, destroyVerb:
		return o.untrueOfShutdown(c, said)
	case rebootVerb:
		return o.untrueOfReboot()
	case recoverVerb:
		return o.untrueOfRecovery(said, before)
	case defragVerb:
		if o.w.defragmented == before.defragmented {
			return "etcd was not defragmented"
		}
	case removeMemberVerb:
		if _, listed := o.w.newest().data.members.Named(c.member); listed {
			return "etcd still has that member"
		}
	case renewVerb:
		for _, name := range append(o.file.controlPlanes(), o.file.etcdHosts()...) {
			if o.w.named(name).expired {
				return "the certificates of " + name + " are expired"
			}
		}
	case backupVerb:
		if len(said.written) == 0 {
			return "it wrote no archive"
		}
		if better := s.archive.passedOver; better != nil && !s.asked(better, agent.Backup{}) && slices.Contains(o.file.present(), better.name) {
			return "it took a member's data, and did not ask " + better.name + " for the quorum's"
		}
		o.archive, o.w.backedUp = s.archive, s.archive.files
	case resumeVerb:
		if o.w.newest().data.backupsPaused {
			return "backups are still paused"
		}
	case statusVerb:
		if untrue := o.untrueOfHolder(said.held, s); untrue != "" {
			return untrue
		}
		for name, ready := range said.ready {
			if o.calm() && ready != o.w.newest().data.statuses[name].ready {
				return fmt.Sprintf("it shows %s with ready: %t", name, ready)
			}
		}
	}
	looksOnly := c.verb == backupVerb || c.verb == statusVerb || c.verb == adoptVerb
	if looksOnly && slices.ContainsFunc(s.calls, func(made call) bool { return made.changes }) {
		return "it has changed the cluster"
	}
	unlisted := slices.ContainsFunc(o.w.machines, func(m *machine) bool { return m.joined() && !slices.Contains(o.file.hosts, m.name) })
	if c.verb == adoptVerb && !unlisted && o.calm() && o.w.illness(o.file) == "" && o.w.difference(o.file) == "" {
		// What the operator's own file has left to do, such as a balancer's list, is no fault of the adopted one.
		if left := o.leftToPlan(said.written); left != "" && o.leftToPlan(o.file.text(o.w, o.bundles)) == "" {
			return left
		}
	}
	return ""
}

func (o *operator) untrueOfApply(said report) string {
	if difference := o.w.difference(o.file); difference != "" {
		return difference
	}
	if untrue := o.untrueOfApplysProof(); untrue != "" {
		return untrue
	}
	if untrue := o.untrueOfKubeconfig(said.kubeconfig); untrue != "" {
		return untrue
	}
	if wrong := o.w.wrongFirewall(o.file); wrong != "" {
		return wrong
	}
	stored := read(o.w.newest().data.stored)
	if said.version != stored.version || said.trial != stored.trial.KubernetesVersion {
		return fmt.Sprintf("it reports %s with the trial %q", said.version, said.trial)
	}
	if len(said.steps) == 0 || !o.calm() {
		return ""
	}
	return o.leftToPlan(o.file.text(o.w, o.bundles))
}

func (o *operator) leftToPlan(file []byte) string {
	_, again, err := o.start(command{verb: diffVerb, ignored: o.accepted}, file, Fault{})
	if err != nil {
		return "`slipway diff` then fails: " + err.Error()
	}
	if len(again.steps) > 0 {
		return fmt.Sprintf("`slipway diff` then plans %q", again.steps)
	}
	return ""
}

// untrueOfRotation compares the keys with those from before the rotation, which an earlier command may have begun.
func (o *operator) untrueOfRotation(c command, said report, before model) string {
	subjects := said.keys
	for _, asked := range rotation.Subjects() {
		// `all` passes over a key that the cluster lacks, and takes back whichever rotation is under way.
		inAll := c.subjects == nil && !c.undo && before.settledKeys[indexOf(asked)].uses != noKey
		if (inAll || slices.Contains(c.subjects, asked)) && !slices.Contains(subjects, asked) {
			return fmt.Sprintf("it has left the %s out", asked)
		}
	}
	for _, name := range o.file.present() {
		m := o.w.named(name)
		_, isMember := o.w.newest().data.member(m.memberID)
		if !m.joined() && (!m.etcdHost || !isMember) {
			continue
		}
		knowsCA := slices.Contains(m.recordedCAs, o.w.settledKeys[clusterCA].uses.authority().pin)
		if m.etcdHost && !knowsCA && !c.keepOld && slices.Contains(subjects, rotation.CA) && o.calm() {
			return name + " does not know the cluster's CA"
		}
		if !c.keepOld && m.rotation.Underway() {
			return name + " is still in the middle of it"
		}
		for _, subject := range subjects {
			old := before.settledKeys[indexOf(subject)].uses
			ring := m.keys[indexOf(subject)]
			switch {
			case m.etcdHost && subject == rotation.EtcdCA:
			case subject == rotation.CA && !m.hasServer && !m.etcdHost:
				ring = m.kubeletKeys
			case !m.hasServer:
				continue
			}
			switch {
			case c.undo && ring.uses != old:
				return fmt.Sprintf("%s does not use the old %s", name, subject)
			case !c.undo && ring.uses == old:
				return fmt.Sprintf("%s still uses the old %s", name, subject)
			case c.keepOld && !ring.accepts.has(old):
				return fmt.Sprintf("%s refuses the old %s", name, subject)
			case !c.keepOld && ring.accepts&^setOf(noKey, ring.uses) != 0:
				return fmt.Sprintf("%s accepts more than one %s", name, subject)
			}
		}
	}
	return ""
}

func (o *operator) untrueOfReboot() string {
	before := o.bootsBefore
	o.bootsBefore = nil
	for _, name := range o.file.present() {
		if o.w.named(name).boot == before[name] {
			return name + " was not rebooted"
		}
		if o.w.newest().data.cordoned(name) {
			return name + " is still cordoned"
		}
	}
	return ""
}

func (o *operator) untrueOfRecovery(said report, before model) string {
	now := o.w.newest().data
	if len(now.members) == 0 || o.calm() && o.w.leader() == nil {
		return "etcd has no quorum"
	}
	for _, was := range before.machines {
		m := o.w.named(was.name)
		if !slices.Contains(o.file.present(), m.name) || was.off || m.off || m.isolated || !was.hasServer && !was.etcdHost || was.hasServer && !was.joined() {
			continue
		}
		_, listed := now.members.WithPeerURL(m.peerURLs()...)
		needsMember := m.hasServer && m.flags.dials == "" || m.etcdHost && read(now.stored).flags.dials != ""
		if needsMember && !listed && !slices.Contains(said.leftOut, m.name) {
			return m.name + " is no member of etcd"
		}
		if stray := o.w.strayDialled(m, now); stray != nil && !before.hasCluster(now.cluster) {
			return fmt.Sprintf("the API server of %s dials %s, which is no member", m.name, stray.name)
		}
		if m.held {
			return m.name + " is still stopped"
		}
		if m.view() != nil && m.view().cluster != now.cluster {
			return "the API server of " + m.name + " serves an earlier cluster"
		}
		wasAhead := was.data != nil && !was.damaged && was.data.cluster == now.restoredFrom && was.data.index > now.restoredAt
		if wasAhead && !before.hasCluster(now.cluster) {
			return "it has dropped writes that " + m.name + " had"
		}
	}
	return ""
}

func (m model) hasCluster(cluster int) bool {
	return slices.ContainsFunc(m.machines, func(host *machine) bool { return host.data != nil && host.data.cluster == cluster })
}
