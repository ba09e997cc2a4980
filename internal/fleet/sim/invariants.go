package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"slipway/internal/finding"
	"slipway/internal/release"
)

// freshLook is how old a look at etcd may be when a step relies on it.
const freshLook = 5 * time.Second

// vitals is what no step may cost the cluster.
type vitals struct {
	// quorum is the data of a quorum, or nil. clusters counts the quorums.
	quorum   *dataset
	clusters int
	// serving counts the API servers that answer, and servers all that the cluster has.
	serving, servers int
	// held has each host's own data.
	held []*dataset
	// lockedOut is a node that the control plane refuses, and blind an API server that cannot read every Secret.
	lockedOut, blind string
}

func (w *world) vitals() vitals {
	var v vitals
	for _, m := range w.machines {
		v.held = append(v.held, m.data)
		if m.inQuorum && !w.isReplaced(m) && (v.quorum == nil || v.quorum.cluster != m.data.cluster) {
			v.quorum = m.data
			v.clusters++
		}
		if !m.hasServer || m.via == nil {
			continue
		}
		v.servers++
		if m.serves() {
			v.serving++
		}
		if m.view().secrets&^m.secretKeys().accepts != 0 {
			v.blind = m.name
		}
		for _, other := range w.machines {
			if other.joined() && !other.lost && m.view().hasNode(other.name) && !other.kubeletKeys.trusts(m.keys[clusterCA]) {
				v.lockedOut = other.name
			}
		}
	}
	return v
}

// judge holds one step of a task to the first invariant.
func (t *task) judge(before vitals) {
	w, now := t.w, t.w.vitals()
	blame := func(format string, args ...any) {
		w.fail("%q on %s %s", t.what, t.m.name, fmt.Sprintf(format, args...))
	}
	deleted := before.held[slices.Index(w.machines, t.m)]
	if deleted != nil && t.m.data == nil {
		w.session.deleted = t.m.name
	}
	switch {
	case deleted != nil && t.m.data == nil && now.quorum == nil && !w.hasCopyOf(deleted):
		blame("deletes etcd's data, of which there is no quorum and no copy that is as new")
	case before.quorum != nil && now.quorum == nil && !t.mayPause(before.quorum):
		blame("costs etcd its quorum")
	case before.serving > 0 && now.serving == 0 && now.quorum != nil && before.servers > 1 && !t.mayStopLastServer():
		blame("stops the only API server that works")
	case before.servers > 0 && now.servers == 0 && now.quorum != nil && len(now.quorum.members) < len(before.quorum.members):
		blame("removes the last member that an API server dials")
	case now.clusters > max(before.clusters, 1):
		blame("splits the cluster in two")
	case now.lockedOut != "" && before.lockedOut == "":
		blame("locks the node %s out", now.lockedOut)
	case now.blind != "" && before.blind == "":
		blame("leaves Secrets that the API server of %s cannot read", now.blind)
	case t.endedPod:
		blame("ends a pod that was not drained")
	}
}

func (w *world) hasCopyOf(data *dataset) bool {
	for _, m := range w.machines {
		for _, held := range m.copies {
			if !m.lost && held.data.cluster == data.cluster && held.data.index >= data.index {
				return true
			}
		}
	}
	return false
}

// mayPause reports a loss of the quorum that no guard could have spared the cluster.
func (t *task) mayPause(had *dataset) bool {
	s := t.w.session
	switch {
	case had.voters() == 1, t.regroups:
		return t.m.data != nil
	case had.voters() == 2 && finding.Ignored(s.ignored, "EtcdQuorum"):
		return t.m.data != nil
	}
	return s.struckSince(s.lookedAt)
}

func (t *task) mayStopLastServer() bool {
	s := t.w.session
	return t.rescues || finding.Ignored(s.ignored, "LastAPIServer") || s.struckSince(s.probedAt)
}

// struckSince reports that the fleet has only just looked, and that the fault came after that.
func (s *session) struckSince(look time.Time) bool {
	return time.Since(look) < freshLook && s.struckAt.After(look)
}

// judgeRefusal holds a command to making its checks before it deletes anything. A fault may fail a check at any time.
func (t *task) judgeRefusal(err error) {
	s := t.w.session
	if err != nil && s.deleted != "" && s.struckAt.IsZero() {
		t.w.fail("%q on %s refuses only after the data of %s is deleted: %v", t.what, t.m.name, s.deleted, err)
	}
}

// foreseeable is for a refusal whose cause the host has told the survey. The command must not have begun its work.
func (t *task) foreseeable(refusal error) error {
	if t.conn != nil && slices.ContainsFunc(t.w.session.calls, func(made call) bool { return made.changes }) {
		t.w.fail("%q on %s is refused half way through the command, for a cause that could have been known: %v", t.what, t.m.name, refusal)
	}
	return refusal
}

// disturbPods is called by a step that ends the host's pods.
func (t *task) disturbPods() {
	leader := t.w.leader()
	t.endedPod = leader != nil && leader.data.podOn == t.m.name && len(leader.data.statuses) > 1
}

// illness says why the cluster is not whole and at rest, or is "". It speaks of the listed hosts only.
func (w *world) illness(f file) string {
	leader := w.leader()
	if leader == nil {
		return "etcd has no quorum"
	}
	data, members := leader.data, 0
	if leader = w.firstServer(); leader == nil {
		return "no control plane reaches etcd"
	}
	for _, name := range f.nodes() {
		m := w.named(name)
		switch {
		case !m.joined():
			return name + " is not a node"
		case w.serverFor(m) == nil || !data.statuses[name].ready:
			return name + " is not Ready"
		case data.cordoned(name):
			return name + " is cordoned"
		case m.held:
			return name + " waits to join etcd"
		case len(m.unfinished) > 0:
			return fmt.Sprintf("%s has an unfinished %s", name, m.unfinished[0])
		case m.hasServer && m.rotation.Underway():
			return name + " is in the middle of a rotation"
		case m.kubeletKeys.accepts&^leader.keys[clusterCA].accepts != 0:
			return name + " trusts a CA that the cluster does not have"
		case !isControlPlane(name):
			continue
		case !m.serves() || m.view().cluster != data.cluster:
			return "the API server of " + name + " does not serve the cluster"
		case m.keys != leader.keys:
			return fmt.Sprintf("%s and %s have different keys", name, leader.name)
		case !data.isControlPlane(name):
			return "the Node " + name + " is not marked as a control plane"
		}
		members++
	}
	for _, name := range f.etcdHosts() {
		switch m := w.named(name); {
		case !m.inQuorum || m.keys[etcdCA] != leader.keys[etcdCA] || m.held || m.rotation.Underway():
			return "the member of " + name + " does not work, or has other keys"
		case len(m.unfinished) > 0:
			return fmt.Sprintf("%s has an unfinished %s", name, m.unfinished[0])
		}
	}
	if members = cmp.Or(len(f.etcdHosts()), members); len(data.members) != members {
		return fmt.Sprintf("etcd has %d members, and is to have %d", len(data.members), members)
	}
	if blind := w.vitals().blind; blind != "" {
		return "the API server of " + blind + " cannot read every Secret"
	}
	return ""
}

// difference says how the cluster is not as its file says, or is "".
func (w *world) difference(f file) string {
	if w.newest() == nil {
		return "there is no cluster"
	}
	data := w.newest().data
	stored := read(data.stored)
	programs, emulates := stored.programs()
	if programs != f.version || emulates != "" && !f.reversible {
		return fmt.Sprintf("the cluster stores %s, emulating %q", programs, emulates)
	}
	if stored.encrypted != f.encrypts {
		return fmt.Sprintf("the cluster stores secretsEncrypted: %t", stored.encrypted)
	}
	if stored.enforces != f.enforces || data.enforcer != f.enforces {
		return fmt.Sprintf("the cluster stores networkPolicy: %t, and has its enforcer: %t", stored.enforces, data.enforcer)
	}
	if f.encrypts && data.secrets.has(noKey) {
		return "Secrets are in the clear"
	}
	if !f.encrypts && data.secrets != setOf(noKey) {
		return "Secrets are encrypted"
	}
	if differs := data.chartDifference(f.chart); differs != "" {
		return differs
	}
	if differs := w.proxyDifference(f); differs != "" {
		return differs
	}
	for _, name := range f.absent {
		_, listed := data.members.WithPeerURL(w.named(name).peerURLs()...)
		hasItsAddress := func(other string) bool { return slices.Equal(w.named(other).peerURLs(), w.named(name).peerURLs()) }
		if listed && !slices.ContainsFunc(f.present(), hasItsAddress) || data.hasNode(name) {
			return "the cluster still has " + name
		}
	}
	if differs := w.serviceRangeDifference(f); differs != "" {
		return differs
	}
	if differs := w.podRangeDifference(f); differs != "" {
		return differs
	}
	if misplaced := cmp.Or(w.misplacedEtcd(f), w.misplacedHost(f)); misplaced != "" {
		return misplaced
	}
	for _, name := range f.nodes() {
		m := w.named(name)
		switch {
		case !m.joined():
			return name + " is not a node"
		case m.unconverted(f) != "":
			return m.unconverted(f)
		case m.pinDifference(f) != "":
			return m.pinDifference(f)
		case m.flags.kubelet != fmt.Sprint(f.maxPods):
			return "the kubelet of " + name + " has other settings"
		case release.Differ(m.runningKubelet, stored.version):
			return fmt.Sprintf("the kubelet of %s is at %s", name, m.runningKubelet)
		case !isControlPlane(name):
		case m.programs != programs || m.emulates != emulates:
			return fmt.Sprintf("the API server of %s is at %s, emulating %q", name, m.programs, m.emulates)
		case m.hasEtcd && m.flags.etcd != fmt.Sprint(f.etcdValue) || m.flags.server != fmt.Sprint(f.serverValue):
			return "the control plane of " + name + " has other flags"
		case m.flags.virtualIP != f.virtualIP:
			return fmt.Sprintf("%s may hold the virtual IP %q", name, m.flags.virtualIP)
		}
	}
	return ""
}
