package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/install"
	"slipway/internal/node"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/ui"
)

func etcdOf(version string) string {
	tags, _ := must(release.For(release.Keys{ControlPlane: version})).Tags(nil)
	number, _, _ := strings.Cut(tags.Etcd, "-")
	return number
}

// install is `slipway install`. No parts means all.
func (t *task) install(version string, parts []string) (install.Result, error) {
	m := t.m
	wants := func(part string) bool { return len(parts) == 0 || slices.Contains(parts, part) }
	var result install.Result
	var steps []step
	if wants(install.Images) && !slices.Contains(m.images, version) {
		result.Changes = append(result.Changes, "import the images")
		steps = append(steps, t.does(func() { m.images = with(m.images, version) }))
	}
	if wants(install.Kubelet) && m.kubelet != version {
		result.Changes = append(result.Changes, "install the kubelet")
		steps = append(steps, t.does(func() { m.kubelet = version }), t.does(t.startKubelet))
	}
	if t.dryRun {
		return result, nil
	}
	return result, t.run(steps...)
}

// startKubelet restarts it. One of another version makes every pod anew, the static ones included.
func (t *task) startKubelet() {
	m := t.m
	if (m.joined() || m.etcdHost) && m.runningKubelet != m.kubelet {
		t.disturbPods()
		m.podsBackAt = time.Now().Add(restartTime)
		m.etcdBackAt = m.podsBackAt
	}
	m.restartKubelet()
}

// preflight checks a host that is to become a node.
func (t *task) preflight() error {
	if t.m.hasServer || t.m.hasKubeletConf {
		return finding.Errorf("FileAvailable", "this host has the files of a node").Next("run `slipway reset` on %s", t.m.name)
	}
	return nil
}

// found is `slipway init`.
func (t *task) found(asked wish) error {
	m, wanted := t.m, founded(asked)
	if wanted.err != nil {
		return wanted.err
	}
	if err := t.openHost(node.Init, condition.Init); err != nil || m.joined() {
		return err
	}
	if err := t.needImages(wanted.version); err != nil {
		return err
	}
	writeFiles := func() {
		t.begin(node.Init)
		m.files = files{
			hasKubeletConf: true, kubeletKeys: only(firstKey), backends: []string{m.endpoint()},
			programs: wanted.version, etcdVersion: etcdOf(wanted.version), flags: wanted.flags, hasKeyFile: wanted.flags.readsKeyFile,
			keys: keyrings{only(firstKey), only(firstKey), only(firstKey), only(firstKey), only(noKey)},
		}
		if wanted.encrypted {
			m.keys[encryptionKey] = keyring{uses: firstKey, accepts: setOf(noKey, firstKey)}
		}
	}
	start := func() {
		m.hasServer, m.hasEtcd = true, true
		m.restartKubelet()
		if m.data != nil {
			return
		}
		first := dataset{uid: "uid-of-" + m.name, stored: wanted.stored, backends: m.backends}
		first.objects, first.statuses = map[string]object{}, map[string]nodeStatus{}
		info := corev1.ConfigMap{Data: map[string]string{render.ClusterInfoKey: string(m.kubeletKeys.kubeconfig())}}
		first.patch(clusterInfoPath, []byte(encode(info)))
		t.startAlone(first)
	}
	// A run that carries on with another file writes and stores that one.
	store := t.writes(func(d *dataset) {
		d.stored, d.enforcer = wanted.stored, wanted.enforces
		d.serviceCIDRs = foundedServiceCIDRs(wanted.stored)
		d.markControlPlane(m.name)
	})
	return t.run(t.does(writeFiles), t.does(start), t.awaitHealth, store, t.finish(node.Init))
}

// startAlone makes the host the only member of a new etcd with this content.
func (t *task) startAlone(content dataset) {
	m := t.m
	m.memberID, m.damaged, m.expelled = t.w.newID(), false, false
	content.restoredFrom, content.restoredAt = content.cluster, content.index
	content.cluster = int(t.w.newID())
	content.index++
	content.members = etcd.Members{m.asMember(m.memberID)}
	m.data = &content
}

func (t *task) uploadCerts() error {
	if !t.m.serves() {
		return errNoAPI()
	}
	uploaded := t.m.files
	return t.run(t.writes(func(d *dataset) {
		d.patch(secretsPath+render.UploadedCertsName, []byte(`{"type":"Opaque"}`))
		d.uploaded = &uploaded
	}))
}

// discover finds the server that a joining host was told of, and the CAs that the cluster publishes.
func (t *task) discover(asked config.BootstrapTokenDiscovery) (server *machine, published keySet, err error) {
	server = t.w.withAddress(config.HostOf("https://" + asked.APIServerEndpoint))
	if !t.m.reaches(server) || !server.serves() {
		return nil, 0, finding.Errorf("DiscoveryEndpoint", "%s does not answer", asked.APIServerEndpoint).
			Next("see `slipway doctor`, and run the same command again")
	}
	id, _, _ := strings.Cut(asked.Token, ".")
	if !server.view().has(secretsPath + "bootstrap-token-" + id) {
		return nil, 0, finding.Errorf("BootstrapToken", "the cluster does not know the token").Next("make a new one")
	}
	published = keyringIn([]byte(server.view().clusterInfo().Data[render.ClusterInfoKey])).accepts
	pinned := slices.ContainsFunc(published.list(), func(k key) bool { return slices.Contains(asked.CACertHashes, k.authority().pin) })
	if !pinned || !published.has(server.keys[clusterCA].uses) {
		return nil, 0, finding.Errorf("CACertHash", "the cluster's CA is not the pinned one").Next("print the join command again")
	}
	return server, published, nil
}

// join is `slipway join`.
func (t *task) join(asked config.BootstrapTokenDiscovery, controlPlane bool) error {
	m := t.m
	if err := t.openHost(node.Join, condition.Join); err != nil || m.joined() {
		return err
	}
	server, published, err := t.discover(asked)
	if err != nil {
		return err
	}
	if !m.began(node.Join) && server.view().statuses[m.name].ready {
		return finding.Errorf("NodeName", "the cluster has a Ready Node %s", m.name).
			Next("delete that Node, or give this one another name")
	}
	isNode := !controlPlane && m.began(node.Join) && m.hasKubeletConf
	announced := condition.Announced(server.view().clusterInfo().Annotations)
	if read(server.view().stored).flags.changesPodRanges {
		announced = append(announced, condition.ChangingRanges("the pod range"))
	}
	if err := condition.Check(condition.Join, announced...).Err(); err != nil && !isNode {
		return err
	}
	stored := read(server.view().stored)
	if stored.enforces && m.lacksQueue && !m.hasKubeletConf {
		t.w.fail("%s refuses to join for its kernel, which was known before", m.name)
	}
	startKubelet := t.does(func() {
		t.begin(node.Join)
		m.hasKubeletConf, m.flags, m.backends = true, stored.flags, with(server.view().backends, server.endpoint())
		m.kubeletKeys = keyring{uses: server.keys[clusterCA].uses, accepts: published}
		m.restartKubelet()
	})
	if !controlPlane {
		return t.run(startKubelet, t.awaitKubelet, t.finish(node.Join))
	}

	uploaded := server.view().uploaded
	if uploaded == nil {
		return finding.Errorf("UploadedCerts", "no certificates are uploaded").Next("upload them again")
	}
	// Files from an earlier run stay.
	keys, hasKeyFile := uploaded.keys, uploaded.hasKeyFile
	if m.began(node.Join) {
		keys, hasKeyFile = m.keys, m.hasKeyFile || hasKeyFile
	}
	if keys != server.keys {
		return finding.Errorf("StaleKeys", "a shared key is not the one that the cluster uses now").
			Next("copy all the shared keys again from a running control plane; or move them away, and upload them again")
	}
	programs, emulates := stored.programs()
	if err := t.needImages(programs); err != nil {
		return err
	}
	download := t.does(func() {
		t.begin(node.Join)
		m.keys, m.hasKeyFile = keys, hasKeyFile
		m.programs, m.emulates, m.etcdVersion = programs, emulates, etcdOf(stored.version)
	})
	own := append([]step{func() error { return t.checkJoin(server.view()) }, startKubelet}, t.joinEtcd(server.view)...)
	if stored.flags.dials != "" {
		own = []step{startKubelet}
	}
	return t.run(slices.Concat(
		[]step{download},
		own,
		[]step{t.does(func() { m.hasServer = true }), t.awaitHealth, t.awaitKubelet, t.enlist(), t.finish(node.Join)},
	)...)
}

// enlist marks the Node as a control plane, and adds it to the balancers' stored list.
func (t *task) enlist() step {
	return t.writes(func(d *dataset) {
		if d.hasNode(t.m.name) {
			d.markControlPlane(t.m.name)
		}
		d.backends = sorted(with(d.backends, t.m.endpoint()))
	})
}

// programs gives the version of a control plane's programs, and the one that they emulate during a trial.
func (s settings) programs() (programs, emulates string) {
	if s.trial.KubernetesVersion != "" {
		return s.trial.KubernetesVersion, s.version
	}
	return s.version, ""
}

func (t *task) awaitKubelet() error {
	if t.w.serverFor(t.m) == nil {
		return errNoAPI()
	}
	return nil
}

// checkJoin is member.CheckJoin.
func (t *task) checkJoin(cluster *dataset) error {
	if cluster == nil {
		return errNoAPI()
	}
	m, health := t.m, t.w.healthOf(cluster, t.m)
	own, listed := health.Members().WithPeerURL(m.peerURLs()...)
	if listed && !own.Learner && (m.data == nil || m.memberID != own.ID) {
		return finding.Errorf("EtcdMemberExists", "etcd already has the member %s at this node's address, but not its data", own.Name).
			Next("if this machine was rebuilt, run `%s` on a working control plane, then the same command again here",
				etcd.RemoveCommand(program, own))
	}
	if listed && !own.Learner {
		return nil
	}
	for _, member := range health {
		if member.Learner && member.ID != own.ID {
			busy := etcd.Busy{Learner: member.Member}.Finding(program)
			busy.Severity = finding.Error
			return busy
		}
	}
	return health.Findings(program).Err()
}

// joinEtcd adds a learner, starts it and promotes it. Each step finds what an earlier run did.
func (t *task) joinEtcd(cluster func() *dataset) []step {
	m := t.m
	var own etcd.Member
	add := t.writes(func(d *dataset) {
		var listed bool
		own, listed = d.members.WithPeerURL(m.peerURLs()...)
		if !listed {
			own = etcd.Member{ID: t.w.newID(), PeerURLs: m.peerURLs(), Learner: true}
			d.putMember(own)
		}
	})
	start := t.does(func() {
		if m.memberID != own.ID {
			t.moveDataAside()
			m.memberID, m.data = own.ID, cluster()
		}
		m.hasEtcd, m.etcdHeld = true, false
	})
	promote := func() error {
		if !m.inQuorum {
			return finding.Errorf("EtcdJoin", "this node's etcd did not become a voting member").
				Next("check that this node and the other control planes reach each other, then run the same command again")
		}
		return t.writes(func(d *dataset) { d.putMember(m.asMember(own.ID)) })()
	}
	return []step{add, start, promote}
}

func (t *task) moveDataAside() {
	m := t.m
	if m.data != nil {
		m.keep(backup{path: fmt.Sprint("member.aside-", len(m.copies)), data: m.data})
	}
	m.data, m.memberID, m.damaged, m.expelled = nil, 0, false, false
}

// reset is `slipway reset`.
func (t *task) reset() error { return t.resetWith(false) }

// resetWith only warns of a member that cannot leave etcd, unless it must.
func (t *task) resetWith(mustLeave bool) error {
	m := t.m
	var steps []step
	if m.hasServer && m.serves() {
		steps = append(steps, t.writes(func(d *dataset) {
			d.backends = without(d.backends, func(backend string) bool { return backend == m.endpoint() })
		}))
	}
	health, err := t.w.health(m)
	own, listed := health.Members().WithPeerURL(m.peerURLs()...)
	if listed {
		err = health.CanRemove(own.ID)
	}
	if m.hasEtcd && err != nil && mustLeave {
		return finding.Errorf("EtcdMemberStays", "this node's etcd member cannot be removed, so nothing was deleted").
			Next("see `slipway doctor`, and run the same command again")
	}
	if m.hasEtcd && err != nil {
		t.warn(finding.Warnf("EtcdMemberStays", "this node's etcd member was not removed").Quoting(err.Error()))
	} else if m.hasEtcd && listed {
		steps = append(steps, t.writes(func(d *dataset) { d.removeMember(own.ID) }))
	}
	return t.run(append(steps, t.does(func() {
		t.disturbPods()
		t.deleteData()
		m.files, m.unfinished, m.standing = files{}, nil, node.NoJournal
		m.rules, m.down, m.detour = nil, down{}, detour{}
	}))...)
}

// deleteData empties etcd's folder, with the data that was moved aside in it.
func (t *task) deleteData() {
	m := t.m
	m.data, m.memberID, m.damaged, m.expelled = nil, 0, false, false
	m.copies = m.backups()
}

func sorted(all []string) []string { return slices.Sorted(slices.Values(all)) }

// balance is `balancer set`.
func (t *task) balance(backends []string, store bool) error {
	m := t.m
	if err := t.open(node.NoJournal, condition.Prepare); err != nil {
		return err
	}
	server := t.w.serverFor(m)
	if store && server == nil {
		return errNoAPI()
	}
	backends = sorted(backends)
	var steps []step
	if store && !slices.Equal(server.view().backends, backends) {
		t.events = append(t.events, ui.Event{Type: "change", Message: "store the list"})
		steps = append(steps, t.writes(func(d *dataset) { d.backends = backends }))
	}
	if !slices.Equal(sorted(m.backends), backends) {
		trial := *m
		trial.backends = backends
		if !m.serves() && t.w.serverFor(&trial) == nil {
			return finding.Errorf("LoadBalancer", "none of %s is an API server of this cluster that answers", backends).
				Next("correct the list, or bring one of them up first")
		}
		t.events = append(t.events, ui.Event{Type: "change", Message: "write the balancer's list"})
		steps = append(steps, t.does(func() { m.backends = backends }))
	}
	if t.dryRun {
		return nil
	}
	return t.run(steps...)
}
