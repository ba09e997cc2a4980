package sim

import (
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/foreign"
	"slipway/internal/op/takeover"
	"slipway/internal/ui"
)

// serviceStage is how far a host is from a member that is a service to one that is a pod. It is zero once that is done.
type serviceStage int

const (
	serviceRuns serviceStage = iota + 1
	// serviceStopped has no manifest yet, so a boot starts the service again.
	serviceStopped
	podBesideService
)

const serviceImage = config.DefaultImageRepository + "/etcd:of-the-service"

func withServices(o *operator) {
	builtByKubespray(o)
	runAsServices(o)
}

// runAsServices makes each member a service, which the cluster calls external, in a cluster that Kubespray has built.
func runAsServices(o *operator) {
	w, first := o.w, o.w.leader()
	external := &config.ExternalEtcd{CAFile: foreign.KubesprayEtcdCA, CertFile: "/node.pem", KeyFile: "/node-key.pem"}
	for _, m := range w.machines {
		if m.hasEtcd {
			m.service, m.extras = serviceRuns, with(m.extras, serviceImage)
			external.Endpoints = append(external.Endpoints, m.clientURL())
		}
		if m.etcdHost {
			m.etcdHost, m.uid, m.recordedCAs, m.kubelet, m.runningKubelet = false, "", nil, "", ""
		}
	}
	spec := specOf(first.data.stored)
	spec.Cluster.Etcd, spec.Settings.EtcdHosts = config.Etcd{External: external}, nil
	stored := settingsOf(spec)
	w.write(first, func(d *dataset) { d.stored = stored.stored })
	for _, name := range o.file.controlPlanes() {
		m := w.named(name)
		m.flags.dials, m.lacksEtcdCA = stored.flags.dials, !m.hasEtcd
	}
	w.settle()
	after("backup")(o)
}

// addServiceFacts follows addEtcdFacts. A member has a manifest only from podBesideService on.
func (m *machine) addServiceFacts(facts *agent.Facts) {
	if m.service == 0 {
		return
	}
	if m.service != podBesideService {
		facts.PeerURLs, facts.ClientURLs, facts.EtcdTag = nil, nil, ""
	}
	facts.EtcdService = etcdservice.Describe(host.Unit{Running: m.service == serviceRuns, Env: map[string]string{
		"ETCD_NAME": m.memberName, "ETCD_DATA_DIR": "/var/lib/etcd", "ETCD_SNAPSHOT_COUNT": m.flags.etcd,
		"ETCD_ADVERTISE_CLIENT_URLS": m.clientURL(), "ETCD_INITIAL_ADVERTISE_PEER_URLS": strings.Join(m.peerURLs(), ","),
		"ETCD_TRUSTED_CA_FILE": foreign.KubesprayEtcdCA, "ETCD_PEER_TRUSTED_CA_FILE": foreign.KubesprayEtcdCA,
	}})
	facts.EtcdService.Version = m.etcdVersion
	facts.Parts = append(facts.Parts, condition.Part{Kind: condition.EtcdService, Tool: condition.Kubespray})
}

// checkTakeOver is the preflight of takeover.Run.
func (t *task) checkTakeOver() (takeover.Result, error) {
	m := t.m
	if err := t.openHost(node.TakeOver, condition.TakeOver); err != nil || m.service == 0 {
		return takeover.Result{}, err
	}
	if t.dryRun {
		t.events = append(t.events, ui.Event{Type: "change", Message: "write etcd's manifest"})
	}
	if !m.began(node.TakeOver) && !m.inQuorum {
		return takeover.Result{}, finding.Errorf("EtcdUnreachable", "etcd.service does not answer as a member of a quorum").
			Next("see `journalctl -u etcd`, and run the same command again")
	}
	return takeover.Result{Image: serviceImage}, nil
}

// prepareTakeOver is etcdhost.Prepare on an etcd host, and then the preflight.
func (t *task) prepareTakeOver(asked agent.TakeOverEtcd) error {
	m := t.m
	if asked.Host.Etcd() {
		if m.kubelet == "" {
			t.w.fail("%q on %s starts a kubelet that is not installed", t.what, m.name)
		}
		record := t.does(func() { m.etcdHost, m.uid, m.recordedCAs = true, asked.ClusterID.UID, asked.ClusterID.CAs })
		if err := t.run(record, t.does(m.restartKubelet)); err != nil {
			return err
		}
	}
	_, err := t.checkTakeOver()
	return err
}

// takeOver is takeover.Run.
func (t *task) takeOver(asked agent.TakeOverEtcd) error {
	m := t.m
	if _, err := t.checkTakeOver(); err != nil {
		return err
	}
	if m.service == 0 {
		return t.run(t.finish(node.TakeOver))
	}
	wanted := wantedBy(asked.Member)
	stop := func() error {
		if m.service != serviceRuns {
			return nil
		}
		if err := t.canStopEtcd(); err != nil {
			return err
		}
		return t.does(func() { m.service = serviceStopped })()
	}
	start := t.does(func() {
		if m.service == serviceStopped {
			m.service, m.flags.etcd, m.etcdBackAt = podBesideService, wanted.flags.etcd, time.Now().Add(restartTime)
		}
	})
	err := t.run(t.does(func() { t.begin(node.TakeOver) }), stop, start, t.awaitMember)
	if err == nil {
		return t.run(t.does(func() { m.service = 0 }), t.finish(node.TakeOver))
	}
	if !t.alive() {
		return err
	}
	wasStopped := m.service != serviceRuns
	_ = t.does(func() { m.service, m.flags = serviceRuns, m.before.flags })()
	if wasStopped && t.awaitMember() != nil {
		return append(finding.From(err), finding.Errorf("RollbackFailed", "going back did not bring etcd.service back to health").
			Next("see `journalctl -u etcd`; once the cause is mended, the same command carries on"))
	}
	_ = t.finish(node.TakeOver)()
	return err
}

func (t *task) awaitMember() error {
	if t.w.sleep(restartTime); t.m.inQuorum {
		return nil
	}
	return finding.Errorf(etcd.QuorumFinding, "what runs on this host has not proved to be the member").
		Next("see `slipway etcd members`, and run the same command again")
}

// shareEtcdCA is takeover.ShareCA.
func (t *task) shareEtcdCA() error {
	if err := t.open(node.NoJournal, condition.TakeOver); err != nil {
		return err
	}
	return t.run(t.does(func() { t.m.lacksEtcdCA = false }))
}

// judgeEtcdPlace is called when a control plane is changed. slipway's form of the config must not be reached while a part is missing.
func (t *task) judgeEtcdPlace(wanted settings) {
	if wanted.foreignEtcd || !t.m.hasServer || t.dryRun {
		return
	}
	for _, m := range t.w.machines {
		if m.service != 0 && !m.lost && !m.expelled && m.votes() || m == t.m && m.lacksEtcdCA {
			t.w.fail("%q on %s calls etcd slipway's, while %s has not been taken over", t.what, t.m.name, m.name)
		}
	}
}

// recoverByHand is etcd's own --force-new-cluster, for a cluster that still calls its etcd somebody else's.
func recoverByHand(r reading) bool {
	if r.w.leader() != nil || !r.stored().foreignEtcd {
		return false
	}
	for _, m := range r.w.machines {
		if !m.runsEtcd() {
			continue
		}
		alone := *m.data
		alone.members = without(alone.members, func(member etcd.Member) bool { return r.w.withAddress(config.HostOf(member.PeerURLs[0])).lost })
		alone.index++
		m.data = &alone
	}
	r.w.tell("The operator takes the lost members out with etcd's own tools.")
	r.w.settle()
	return r.w.leader() != nil
}
