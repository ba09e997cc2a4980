// Package check finds what would break a node before anything is written: on the host, in the config and in the cluster.
// Checks that kubeadm also has keep its names, since callers pass them to --ignore-preflight-errors.
// No function here applies that flag.
package check

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// Own says what an unfinished run of ours has written. Nothing else excuses a file, a port or etcd's data.
// A nil Own has written nothing.
type Own interface{ Wrote(path string) bool }

// subject is the node under examination.
type subject struct {
	program      string
	layout       layout.Layout
	release      release.Release
	controlPlane bool
	own          Own
}

func subjectOf(spec *config.Spec, own Own) *subject {
	return &subject{program: spec.Program, layout: spec.Layout, release: spec.Release, controlPlane: spec.ControlPlane, own: own}
}

// subjectOfHost describes a node whose cluster is not known, by its kubelet's version.
func subjectOfHost(facts config.Facts, own Own) *subject {
	r, err := release.For(release.Keys{Kubelet: facts.KubeletVersion, Kubeadm: facts.KubeadmVersion})
	if err != nil {
		r, _ = release.For(release.Keys{}) // an old kubelet is judged against its cluster, later
	}
	return &subject{program: facts.Program, layout: facts.Layout, release: r, own: own}
}

func (n *subject) wrote(path string) bool { return n.own != nil && n.own.Wrote(path) }

// wording picks the text for the node's system.
func (n *subject) wording(linux, windows string) string {
	if n.layout.Windows() {
		return windows
	}
	return linux
}

// startedKubelet reports that the kubelet runs on our files, so that what it did is ours too.
func (n *subject) startedKubelet() bool { return n.wrote(n.layout.KubeletConfig()) }

// probe is one check.
type probe func(context.Context) finding.List

// settled wraps the findings of checks that had nothing to wait for.
func settled(lists ...finding.List) probe {
	return func(context.Context) finding.List { return slices.Concat(lists...) }
}

// run starts all probes at once, and reports in the order given.
func run(ctx context.Context, groups ...[]probe) finding.List {
	probes := slices.Concat(groups...)
	results := make([]finding.List, len(probes))
	var running sync.WaitGroup
	for i, p := range probes {
		running.Go(func() { results[i] = p(ctx) })
	}
	running.Wait()
	return slices.Concat(results...)
}

// Init examines the first node of a cluster. Config is a separate call.
func Init(ctx context.Context, spec *config.Spec, own Own) finding.List {
	return thisMachine().init(ctx, spec, own)
}

// Join examines a joining node before discovery.
func Join(ctx context.Context, facts config.Facts, join config.JoinConfiguration, own Own) finding.List {
	return thisMachine().join(ctx, facts, join, own)
}

// JoinCluster examines a joining node against the cluster's settings. It repeats nothing that Join said.
func JoinCluster(ctx context.Context, spec *config.Spec, client *kube.Client, own Own) finding.List {
	return thisMachine().joinCluster(ctx, spec, client, own)
}

// Running makes the host checks that apply to a node in service, whoever built it.
// It takes the kubelet's settings from the node's own files, and needs no API server.
func Running(ctx context.Context, facts config.Facts) finding.List {
	return thisMachine().running(ctx, facts)
}

// Clock compares this machine's clock with the API server's. A server that does not answer gives no finding.
func Clock(ctx context.Context, client *kube.Client) finding.List {
	return thisMachine().clock(client, false)(ctx)
}

func (m *machine) init(ctx context.Context, spec *config.Spec, own Own) finding.List {
	n, kubelet := subjectOf(spec, own), m.plannedKubelet(spec)
	forwarded := append(rangeAddresses(spec), advertised(spec))
	return run(ctx,
		[]probe{settled(m.privileged(), versions(spec, finding.Error), m.leftPodNetwork(spec, addresses()))},
		m.anyNode(n, spec.Facts, spec.Node, kubelet),
		[]probe{settled(m.forwarding(n, forwarded...)), m.runtime(n, spec.Node.CRISocket, kubelet)},
		m.kubeletNeeds(n, kubelet),
		[]probe{m.balancerPort(n, spec), m.closedFirewall(spec, kubelet)},
		m.controlPlane(n, spec),
		[]probe{m.externalEtcd(spec)},
	)
}

func (m *machine) join(ctx context.Context, facts config.Facts, join config.JoinConfiguration, own Own) finding.List {
	n := subjectOfHost(facts, own)
	n.controlPlane = join.ControlPlane != nil
	found := slices.Concat(m.privileged(), m.fileAvailable(n, n.layout.Kubeconfig(layout.BootstrapKubeletConf)))
	if !n.startedKubelet() { // the kubelet writes this one itself
		found = append(found, m.fileAvailable(n, n.layout.Kubeconfig(layout.KubeletConf))...)
	}
	if !n.controlPlane {
		found = append(found, m.fileAvailable(n, join.CACertPath)...)
	}
	if token := join.Discovery.BootstrapToken; token != nil {
		server, _ := config.SplitEndpoint(token.APIServerEndpoint)
		address, _ := netip.ParseAddr(server)
		found = slices.Concat(found, proxyOf(facts.ProxyEnv).server(server), m.forwarding(n, address))
	}
	kubelet := m.kubeletWith(nil, join.NodeRegistration.KubeletExtraArgs)
	return run(ctx,
		[]probe{settled(found)},
		m.anyNode(n, facts, join.NodeRegistration, kubelet),
		[]probe{m.runtime(n, join.NodeRegistration.CRISocket, nil)},
	)
}

func (m *machine) joinCluster(ctx context.Context, spec *config.Spec, client *kube.Client, own Own) finding.List {
	n, kubelet := subjectOf(spec, own), m.plannedKubelet(spec)
	probes := append([]probe{
		settled(versions(spec, finding.Warning), cloudProvider(spec, kubelet), m.leftPodNetwork(spec, addresses())),
		m.nodeName(n, spec.Node.Name, client),
		m.clock(client, spec.ControlPlane),
		m.balancerPort(n, spec),
		m.closedFirewall(spec, kubelet),
		func(ctx context.Context) finding.List {
			status, _ := m.runtimeStatus(ctx, spec.Node.CRISocket) // Join has reported a runtime that does not answer
			return m.cgroupDriver(n, status, kubelet)
		},
	}, m.kubeletNeeds(n, kubelet)...)
	if spec.ControlPlane {
		probes = append(probes, m.controlPlane(n, spec)...)
		if spec.CertificateKey == "" { // otherwise etcd's client files are yet to be downloaded
			probes = append(probes, m.externalEtcd(spec))
		}
	}
	return run(ctx, probes)
}

func (m *machine) running(ctx context.Context, facts config.Facts) finding.List {
	n, kubelet := subjectOfHost(facts, nil), m.installedKubelet(facts)
	socket := facts.CRISocket
	if configured := kubelet.text("container-runtime-endpoint", "containerRuntimeEndpoint"); configured != "" {
		socket = configured
	}
	found := slices.Concat(kubeletPresent(n, facts), m.secondManifests(n, nil))
	if server := m.kubeletServer(n); server != "" {
		address, _ := netip.ParseAddr(server)
		found = slices.Concat(found, proxyOf(facts.ProxyEnv).server(server), m.forwarding(n, address))
	}
	if dir := m.etcdDataDir(n); dir != "" {
		found = append(found, m.etcdSpace(dir)...)
	}
	return run(ctx,
		[]probe{settled(found), m.kubeletService(n), m.runtime(n, socket, kubelet)},
		platformChecks(m, n),
		m.kubeletNeeds(n, kubelet),
	)
}

// anyNode are the checks of every new node that do not depend on its cluster.
func (m *machine) anyNode(n *subject, facts config.Facts, node config.NodeRegistrationOptions, kubelet *kubeletSettings) []probe {
	return append(platformChecks(m, n),
		settled(kubeletPresent(n, facts)),
		m.hostname(n, node.Name),
		m.kubeletService(n),
		m.port(n, listener{program: "kubelet", port: kubelet.port(), ours: n.startedKubelet()}),
	)
}

// kubeletNeeds are the checks that depend on the kubelet's settings.
func (m *machine) kubeletNeeds(n *subject, kubelet *kubeletSettings) []probe {
	found := m.kubeletSpace(n, kubelet)
	if !n.layout.Windows() {
		found = slices.Concat(m.swap(kubelet), m.cgroupVersion(n, kubelet), m.resolver(kubelet), m.refusedServiceFlags(n.release), found)
	}
	return []probe{settled(found)}
}

func (m *machine) controlPlane(n *subject, spec *config.Spec) []probe {
	found := slices.Concat(m.size(), m.advertiseAddress(spec), proxyOf(spec.Facts.ProxyEnv).controlPlane(spec))
	for _, component := range layout.StaticPods() {
		found = append(found, m.fileAvailable(n, n.layout.Manifest(component))...)
	}
	found = append(found, m.secondManifests(n, spec.Components())...)
	if !spec.ExternalEtcd() {
		dir := spec.Cluster.Etcd.Local.DataDir
		found = slices.Concat(found, m.etcdDirAvailable(n, dir), m.etcdSpace(dir))
	}
	probes := []probe{settled(found)}
	for _, l := range listeners(n, spec) {
		probes = append(probes, m.port(n, l))
	}
	return probes
}
