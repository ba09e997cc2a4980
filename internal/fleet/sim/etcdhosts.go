package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/op/etcdhost"
	"slipway/internal/release"
	"slipway/internal/rotation"
	"slipway/internal/ui"
)

func isEtcdHost(name string) bool { return strings.HasPrefix(name, "e") }

func (f file) etcdHosts() []string {
	return without(f.present(), func(name string) bool { return !isEtcdHost(name) })
}

// nodes are the present hosts that are to be Nodes.
func (f file) nodes() []string { return without(f.present(), isEtcdHost) }

// moveEtcdOut lists etcd hosts until there are three.
func (f *file) moveEtcdOut() {
	for range 3 - min(3, len(f.etcdHosts())) {
		f.addEtcdHost()
	}
}

func (f *file) addEtcdHost() { f.addSpare("e1", "e2", "e3", "e4", "e5", "e6") }

func (f *file) moveEtcdBack() { f.absent = slices.Concat(f.absent, f.etcdHosts()) }

// moveHalfWay has a move stop at the first API server, for a flag that is then corrected.
func (o *operator) moveHalfWay() {
	working := o.file.serverValue
	o.file.serverValue = fatalValue
	o.begin("move-etcd-out", Fault{})
	o.file.serverValue = working
}

// replaceEtcdHost takes one that is lost, or else the first.
func (o *operator) replaceEtcdHost() command {
	if listed := o.file.etcdHosts(); !o.markLost() && len(listed) > 0 {
		o.file.absent = with(o.file.absent, listed[0])
	}
	o.file.moveEtcdOut()
	return command{verb: applyVerb}
}

// dialled are the hosts whose members an API server asks.
func (w *world) dialled(server *machine) []*machine {
	if server.flags.dials == "" {
		return []*machine{server}
	}
	var hosts []*machine
	for endpoint := range strings.SplitSeq(server.flags.dials, ",") {
		hosts = append(hosts, w.listeningAt(endpoint))
	}
	return hosts
}

// connectServers finds the member through which each API server stores. A learner serves none.
func (w *world) connectServers() {
	for _, server := range w.machines {
		server.via = nil
		for _, m := range w.dialled(server) {
			if m.inQuorum && (m == server || m.answers(server) && m.votes()) {
				server.via = cmp.Or(server.via, m)
			}
		}
	}
}

func (m *machine) votes() bool {
	member, listed := m.data.member(m.memberID)
	return listed && !member.Learner
}

// view is the cluster as a host's API server reads it. It is nil for one that has no member to store through.
func (m *machine) view() *dataset {
	if m.via == nil {
		return nil
	}
	return m.via.data
}

func (m *machine) clientURL() string { return config.EtcdClientURL(m.memberAddress()) }

// addEtcdFacts tells of the host's member, and of what its API server dials.
func (m *machine) addEtcdFacts(facts *agent.Facts) {
	if m.hasEtcd {
		facts.PeerURLs, facts.ClientURLs, facts.EtcdTag = m.peerURLs(), []string{m.clientURL()}, release.EtcdTagOf(m.etcdVersion)
	}
	if m.flags.dials != "" && m.hasServer {
		facts.EtcdServers, facts.DialsElsewhere = strings.Split(m.flags.dials, ","), true
	}
	facts.Retiring = m.retiring
}

// wantedBy is the config that an etcd host is given.
func wantedBy(asked agent.Member) settings { return founded(wishOf(asked.Config)) }

// readEtcdCA gives the numbers of the keys in place of the keys.
func (t *task) readEtcdCA() etcdhost.CA {
	ring := t.m.keys[etcdCA]
	return etcdhost.CA{Cert: fmt.Append(nil, uint64(ring.accepts)), Key: fmt.Append(nil, int(ring.uses))}
}

func keyringOf(ca etcdhost.CA) (ring keyring) {
	must(fmt.Sscan(string(ca.Cert)+" "+string(ca.Key), &ring.accepts, &ring.uses))
	return ring
}

// joinMember is etcdhost.Join.
func (t *task) joinMember(asked agent.JoinEtcd) error {
	m, wanted := t.m, wantedBy(asked.Member)
	if err := cmp.Or(wanted.err, t.openHost(node.NoJournal, condition.Join)); err != nil {
		return err
	}
	var voter *machine
	prepare := t.does(func() {
		m.retiring = false
		if !m.hasServer {
			m.etcdHost, m.uid, m.recordedCAs = true, asked.ClusterID.UID, asked.ClusterID.CAs
			m.keys[etcdCA], m.expired, m.rotation = keyringOf(asked.Invitation.CA), false, rotation.Progress{}
			m.forget(node.Rotate)
			m.restartKubelet()
		}
	})
	check := func() error {
		for _, other := range t.w.machines {
			if slices.Contains(asked.Invitation.ClientURLs, other.clientURL()) && other.answers(m) && other.inQuorum {
				voter = other
				return t.checkJoin(voter.data)
			}
		}
		return etcd.Unreachable(fmt.Errorf("%s: connection refused", asked.Invitation.ClientURLs))
	}
	settle := t.does(func() {
		m.flags.etcd, m.etcdVersion = wanted.flags.etcd, etcdOf(asked.Kubernetes)
		if tag, _, _ := strings.Cut(asked.Invitation.Tag, "-"); release.MinorsBetween(tag, m.etcdVersion) != 0 {
			m.etcdVersion = tag
		}
	})
	return t.run(slices.Concat([]step{prepare, check, settle}, t.joinEtcd(func() *dataset { return voter.data }))...)
}

// retireMember is etcdhost.Retire.
func (t *task) retireMember(stored config.Stored) error {
	m := t.m
	if err := t.openHost(node.NoJournal, condition.RemoveMember); err != nil {
		return err
	}
	if read(stored).flags.dials == "" || m.flags.dials == "" || m.began(node.Apply) {
		return finding.Errorf("EtcdMemberRemoval", "its API server has not moved to the etcd hosts, so its own member stays").
			Next("run the same command again, which shows a new plan")
	}
	var steps []step
	if m.hasEtcd {
		health, err := t.w.health(m)
		own, listed := health.Members().WithPeerURL(m.peerURLs()...)
		if listed {
			err = health.CanRemove(own.ID)
		}
		if err != nil {
			return finding.Errorf("EtcdMemberStays", "this node's etcd member cannot be removed, so nothing was deleted").
				Next("see `slipway doctor`, and run the same command again")
		}
		steps = append(steps, t.writes(func(d *dataset) { d.removeMember(own.ID) }), t.does(func() { m.hasEtcd, m.retiring = false, true }))
	}
	return t.run(append(steps, t.does(t.deleteData), t.does(func() { m.retiring = false }))...)
}

// configureEtcdHost is etcdhost.Configure.
func (t *task) configureEtcdHost(asked agent.ConfigureEtcdHost) (result etcdhost.Result, err error) {
	m, wanted := t.m, wantedBy(asked.Member)
	if err := cmp.Or(wanted.err, t.openHost(node.Apply, condition.Configure)); err != nil {
		return result, err
	}
	version, _, _ := strings.Cut(cmp.Or(asked.Tag, m.etcdVersion), "-")
	if result.Differs = m.flags.etcd != wanted.flags.etcd || m.etcdVersion != version; result.Differs {
		result.Restarts = []string{layout.Etcd}
		t.events = append(t.events, ui.Event{Type: "change", Message: "write etcd's manifest"})
	}
	switch {
	case t.dryRun:
		return result, nil
	case result.Differs && !asked.RestartsMember:
		return result, finding.Errorf("PlanOutdated", "the host needs changes that were not in the plan, so it was left as it is").
			Next("run the same command again, which shows a new plan")
	}
	var steps []step
	if version != m.etcdVersion {
		t.judgeEtcdVersion(version)
		steps = append(steps, func() error { return t.needImages(asked.Kubernetes) })
	}
	if result.Differs {
		steps = append(steps, t.restartPods(node.Apply, true, func() { m.flags.etcd, m.etcdVersion = wanted.flags.etcd, version })...)
	} else if m.began(node.Apply) {
		steps = append(steps, t.awaitHealth)
	}
	if err := t.attempt(node.Apply, steps...); err != nil {
		return result, err
	}
	return result, t.run(t.does(func() { m.recordedCAs = asked.ClusterID.CAs }), t.finish(node.Apply))
}

// judgeEtcdVersion fails a member that takes the next minor before all have the patch release.
func (t *task) judgeEtcdVersion(version string) {
	for _, other := range t.w.peers(t.m) {
		if release.EtcdFirst(other.etcdVersion, version) != "" {
			t.w.fail("etcd on %s goes to %s while %s runs %s, which is before the patch release", t.m.name, version, other.name, other.etcdVersion)
		}
	}
}

// checkSameEtcd is the rollout's proof, before an API server dials wholly other addresses.
func (t *task) checkSameEtcd(dials string) error {
	if t.guide != nil && dials != "" { // the fleet vouches for the members at the new addresses
		return nil
	}
	coming := *t.m
	coming.flags.dials = dials
	before, after := t.w.dialled(t.m), t.w.dialled(&coming)
	if dials == "" {
		after = []*machine{t.m}
	}
	if slices.ContainsFunc(after, func(m *machine) bool { return slices.Contains(before, m) }) {
		return nil
	}
	if present := t.m.view(); present != nil {
		for _, m := range after {
			if m.inQuorum && m.answers(t.m) && m.votes() && m.data.cluster == present.cluster {
				return nil
			}
		}
	}
	t.w.sleep(10 * time.Second)
	return finding.Errorf("EtcdData", "nothing shows that %s is the etcd that the API server uses now, so it was not sent there", cmp.Or(dials, "its own member")).
		Next("see `slipway etcd members`; once the new members work, run the same command again")
}

// misplacedEtcd says how etcd is not where the file has it, or is "".
func (w *world) misplacedEtcd(f file) string {
	var endpoints []string
	data := w.newest().data
	for _, name := range f.etcdHosts() {
		m := w.named(name)
		endpoints = append(endpoints, m.clientURL())
		switch member, listed := data.member(m.memberID); {
		case !listed || member.Learner:
			return name + " is no member of etcd"
		case m.flags.etcd != fmt.Sprint(f.etcdValue):
			return "the etcd of " + name + " has other flags"
		case release.MinorsBetween(m.etcdVersion, etcdOf(read(data.stored).version)) > 0:
			return fmt.Sprintf("the etcd of %s is at %s", name, m.etcdVersion)
		case release.Older(m.runningKubelet, read(data.stored).version):
			return fmt.Sprintf("the kubelet of %s is at %s", name, m.runningKubelet)
		case len(m.unfinished) > 0 && (m.unfinished[0] != node.Rotate || !w.rotating()): // that is for `rotate` to finish
			return fmt.Sprintf("%s has an unfinished %s", name, m.unfinished[0])
		}
	}
	dials := strings.Join(sorted(endpoints), ",")
	if stored := read(data.stored).flags.dials; stored != dials {
		return fmt.Sprintf("the cluster stores etcd at %q", stored)
	}
	for _, name := range f.controlPlanes() {
		switch m := w.named(name); {
		case m.flags.dials != dials:
			return fmt.Sprintf("the API server of %s dials %q", name, m.flags.dials)
		case dials != "" && (m.hasEtcd || m.data != nil):
			return name + " still has etcd's data"
		}
	}
	return ""
}
