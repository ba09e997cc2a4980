package sim

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
)

// dataset is etcd's content at one index. Members and backups share it, so it never changes: a write makes the next one.
type dataset struct {
	// cluster is new after each restore.
	cluster int
	index   int
	// uid is that of the namespace kube-system.
	uid     string
	members etcd.Members
	// restoredFrom and restoredAt are the cluster and the index of the backup that this cluster began with.
	restoredFrom, restoredAt int
	// backupsPaused is set by a restore that is no recovery.
	backupsPaused bool

	stored   config.Stored
	backends []string
	// enforcer is the DaemonSet that enforces NetworkPolicy.
	enforcer     bool
	serviceCIDRs serviceCIDRs
	// serviceAt is the address of the one Service that is modelled, while there is one.
	serviceAt netip.Addr
	// secrets are the keys with which Secrets are stored.
	secrets keySet
	// uploaded are the keys that a joining control plane downloads.
	uploaded *files
	// objects are JSON, by path. A Node's status is kept apart, by its name.
	objects  map[string]object
	statuses map[string]nodeStatus
	// podOn is the Node that has the cluster's one application pod. podUID changes when the pod is made anew.
	podOn  string
	podUID int
}

func (m *machine) peerURLs() []string { return []string{config.EtcdPeerURL(m.memberAddress())} }

func (d *dataset) member(id etcd.ID) (etcd.Member, bool) {
	for _, member := range d.members {
		if member.ID == id {
			return member, true
		}
	}
	return etcd.Member{}, false
}

func (d *dataset) voters() int {
	return len(without(d.members, func(member etcd.Member) bool { return member.Learner }))
}

func (d *dataset) removeMember(id etcd.ID) {
	d.members = without(d.members, func(member etcd.Member) bool { return member.ID == id })
}

func (d *dataset) putMember(member etcd.Member) {
	d.removeMember(member.ID)
	d.members = append(d.members, member)
	slices.SortFunc(d.members, func(a, b etcd.Member) int { return strings.Compare(a.Label(), b.Label()) })
}

func (m *machine) asMember(id etcd.ID) etcd.Member {
	return etcd.Member{ID: id, Name: m.memberName, PeerURLs: m.peerURLs(), ClientURLs: []string{m.clientURL()}}
}

// peers are the running members with which a member can talk, itself included.
func (w *world) peers(m *machine) []*machine {
	var peers []*machine
	for _, other := range w.machines {
		if !other.runsEtcd() || other.data.cluster != m.data.cluster || !m.reaches(other) {
			continue
		}
		talk := (m.dials(other) || other.dials(m)) && !m.expired && !other.expired && m.keys[etcdCA].trusts(other.keys[etcdCA])
		if other == m || talk {
			peers = append(peers, other)
		}
	}
	return peers
}

// replicate finds the quorums, and brings their members up to date.
func (w *world) replicate() {
	for _, m := range w.machines {
		m.inQuorum = false
	}
	for _, m := range w.machines {
		if m.inQuorum || !m.runsEtcd() {
			continue
		}
		peers := w.peers(m)
		newest := slices.MaxFunc(peers, func(a, b *machine) int { return a.data.index - b.data.index }).data
		votes := 0
		for _, peer := range peers {
			member, listed := newest.member(peer.memberID)
			peer.expelled = !listed
			if listed && !member.Learner {
				votes++
			}
		}
		if votes <= newest.voters()/2 {
			continue
		}
		if votes < newest.voters() {
			// Applications go on writing, so a member that is away falls behind.
			next := *newest
			next.index++
			newest = &next
		}
		for _, peer := range peers {
			if !peer.expelled {
				peer.inQuorum, peer.data = true, newest
			}
		}
	}
}

// write commits a change through a member that has a quorum, or through an API server that has such a member.
func (w *world) write(through *machine, change func(*dataset)) {
	old := cmp.Or(through.view(), through.data)
	next := *old
	next.index++
	change(&next)
	for _, m := range w.machines {
		if m.inQuorum && m.data == old {
			m.data = &next
		}
	}
}

// leader is any member that has a quorum, or nil.
func (w *world) leader() *machine {
	for _, m := range w.machines {
		if m.inQuorum && !w.isReplaced(m) {
			return m
		}
	}
	return nil
}

// answers reports whether a member answers a client on a host.
func (m *machine) answers(client *machine) bool {
	return m.runsEtcd() && client.reaches(m) && !m.expired && !client.expired && m.keys[etcdCA].trusts(client.keys[etcdCA])
}

// knows reports whether a client on this host learns of another member: from its own member's list, or from its manifest.
func (m *machine) knows(other *machine) bool {
	if m.flags.dials != "" && m.hasServer {
		return slices.Contains(strings.Split(m.flags.dials, ","), other.clientURL())
	}
	if m.answers(m) {
		_, listed := m.data.member(other.memberID)
		return listed && other.data.cluster == m.data.cluster
	}
	return m.hasEtcd && (other.isAmong(m.backends) || m.etcdHost && other.etcdHost)
}

// health is etcd as a client on a control plane finds it.
func (w *world) health(from *machine) (etcd.Health, error) {
	var asked *machine
	for _, m := range w.machines {
		if !m.answers(from) || m != from && !from.knows(m) {
			continue
		}
		if asked == nil || !asked.inQuorum && (m.inQuorum || m == from) {
			asked = m
		}
	}
	if asked == nil {
		return nil, etcd.Unreachable(errors.New("connection refused"))
	}
	return w.healthOf(asked.data, from), nil
}

func (w *world) healthOf(d *dataset, from *machine) etcd.Health {
	var health etcd.Health
	for _, member := range d.members {
		state := etcd.MemberHealth{Member: member}
		m := w.listeningAt(slices.Concat(member.ClientURLs, member.PeerURLs)[0])
		switch {
		case !member.Started():
			state.Problem = "it was added but has never started"
		case !m.answers(from):
			state.Problem = "connection refused"
		case m.memberID != member.ID:
			state.Problem = "another etcd answers there"
		case !m.inQuorum:
			state.Version, state.Problem = m.etcdVersion, "it has no leader"
		default:
			state.Version, state.Leader = m.etcdVersion, m == w.leader()
		}
		health = append(health, state)
	}
	return health
}

// removeMember is `etcd remove-member`.
func (t *task) removeMember(name string, force bool) error {
	health, err := t.w.health(t.m)
	if err != nil {
		return err
	}
	member, listed := health.Members().Named(name)
	if !listed {
		return nil
	}
	if err := health.CanRemove(member.ID); err != nil {
		return finding.Errorf("EtcdQuorum", "the etcd member %s cannot be removed: %v", member.Label(), err).
			Next("see `slipway etcd members`; first start, or remove, the members that are down")
	}
	if health.Works(member.ID) && !force {
		return finding.Errorf("", "the etcd member %s is working, and was not removed", member.Label()).
			Next("to take its node out of the cluster, run `slipway reset` there; to remove the member all the same, add --force")
	}
	return t.run(t.writes(func(d *dataset) { d.removeMember(member.ID) }))
}

// defragment is `etcd defrag`, which needs every member.
func (t *task) defragment() error {
	health, err := t.w.health(t.m)
	if err != nil {
		return err
	}
	if err := health.Findings(program).Err(); err != nil {
		return err
	}
	return t.run(t.does(func() { t.w.defragmented++ }))
}
