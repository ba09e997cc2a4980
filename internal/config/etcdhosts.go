package config

import (
	"fmt"
	"net"
	"path"
	"slices"

	"slipway/internal/layout"
	"slipway/internal/patch"
)

// EtcdHosts is slipway's note of an etcd that it runs on hosts of its own.
// The stored ClusterConfiguration calls that etcd external, which is how kubeadm must see it.
type EtcdHosts struct {
	// Members holds the settings that the fleet's file gives as etcd.local.
	Members LocalEtcd `json:"members"`
}

// EtcdPlace says where the API servers are to find etcd. Only a fleet decides that.
type EtcdPlace struct {
	// Endpoints are the client URLs of the etcd hosts. With none, each control plane has a member of its own.
	Endpoints []string
}

// EtcdClientURL is where the member at an address serves its clients, unless its flags say otherwise.
func EtcdClientURL(address string) string { return "https://" + net.JoinHostPort(address, "2379") }

// EtcdPeerURL is where the other members reach the one at an address.
func EtcdPeerURL(address string) string { return "https://" + net.JoinHostPort(address, "2380") }

// HostedEtcd reports an etcd that slipway runs on hosts of its own. ExternalEtcd is true of it too.
func (s *Spec) HostedEtcd() bool { return s.ExternalEtcd() && s.Settings.EtcdHosts != nil }

// ForeignEtcd reports an etcd that someone else runs.
func (s *Spec) ForeignEtcd() bool { return s.ExternalEtcd() && !s.HostedEtcd() }

// ownEtcd is the etcd section as a fleet's file has it.
func (s *Spec) ownEtcd() Etcd {
	if !s.HostedEtcd() {
		return s.Cluster.Etcd
	}
	members := s.Settings.EtcdHosts.Members
	return Etcd{Local: &members}
}

// placeEtcd turns etcd.local into the stored form of an etcd on hosts of its own. Unless a fleet asks, etcd stays where it is.
func (s *Spec) placeEtcd(running *Spec, asked *EtcdPlace) {
	s.Settings.EtcdHosts = nil
	if s.ExternalEtcd() { // the file may be a copy of the stored form
		if running.HostedEtcd() {
			s.Settings.EtcdHosts = running.Settings.EtcdHosts
		}
		return
	}
	if asked == nil && running.HostedEtcd() {
		asked = &EtcdPlace{Endpoints: running.Cluster.Etcd.External.Endpoints}
	}
	if asked == nil || len(asked.Endpoints) == 0 {
		return
	}
	dir := s.Cluster.CertificatesDir
	external := &ExternalEtcd{
		Endpoints: asked.Endpoints,
		CAFile:    path.Join(dir, "etcd/ca.crt"),
		CertFile:  path.Join(dir, "apiserver-etcd-client.crt"),
		KeyFile:   path.Join(dir, "apiserver-etcd-client.key"),
	}
	if s.Release.EtcdHTTPEndpoints() {
		external.HTTPEndpoints = asked.Endpoints
	}
	s.Settings.EtcdHosts = &EtcdHosts{Members: *s.Cluster.Etcd.Local}
	s.Cluster.Etcd = Etcd{External: external}
}

// WithEtcdAt is a copy of a Spec whose own etcd is at these endpoints. With none, it is on the control planes.
func (s *Spec) WithEtcdAt(endpoints []string) *Spec {
	moved := *s
	moved.Cluster.Etcd = s.ownEtcd()
	moved.placeEtcd(s, &EtcdPlace{Endpoints: endpoints})
	return &moved
}

// machineSettings are the kubelet's that describe the machine. The others are about pods, or need the API.
var machineSettings = []string{
	"apiVersion", "kind", "staticPodPath", "healthzBindAddress", "healthzPort",
	"cgroupDriver", "cgroupRoot", "cgroupsPerQOS", "failCgroupV1", "failSwapOn", "localStorageCapacityIsolation",
	"containerLogMaxFiles", "containerLogMaxSize", "podLogsDir", "resolvConf", "volumePluginDir",
	"evictionHard", "imageGCHighThresholdPercent", "imageGCLowThresholdPercent",
}

// OnEtcdHost is a control plane's Spec as a host that runs only etcd has it. Its kubelet knows no API server, and serves nobody.
func (s *Spec) OnEtcdHost() *Spec {
	host := *s
	host.ControlPlane, host.EtcdHost = false, true
	host.Cluster.CertificatesDir = s.Layout.PKIDir()
	host.Cluster.ControlPlaneEndpoint = ""
	host.Node.Taints = nil
	// The kubelet's unit names both files, and the later flag wins.
	host.Node.KubeletExtraArgs = []Arg{{Name: "kubeconfig"}, {Name: "bootstrap-kubeconfig"}}
	host.Facts.Patches = slices.DeleteFunc(slices.Clone(s.Facts.Patches), func(p patch.File) bool { return p.Target() != layout.Etcd })

	noSigning := false
	host.Settings = Settings{
		TypeMeta:                   s.Settings.TypeMeta,
		KubeadmVersion:             s.Settings.KubeadmVersion,
		Registries:                 s.Settings.Registries,
		Profile:                    s.Settings.Profile,
		RenewCertificates:          s.Settings.RenewCertificates,
		MetricsDirectory:           s.Settings.MetricsDirectory,
		KubeletServingCertificates: &noSigning,
	}

	host.Kubelet = Document{}
	for _, key := range machineSettings {
		if value, set := s.Kubelet[key]; set {
			host.Kubelet[key] = value
		}
	}
	host.Kubelet = host.Kubelet.
		With(false, "enableServer").
		With(false, "authentication", "anonymous", "enabled").
		With(false, "authentication", "webhook", "enabled").
		With("AlwaysAllow", "authorization", "mode")
	return &host
}

// etcdHostList refuses a number of members that could lose nothing, or that adds nothing to one fewer.
func (r report) etcdHostList(hosts []FleetHost) {
	var present, absent int
	for _, h := range hosts {
		switch {
		case !h.Etcd():
		case h.State == Absent:
			absent++
		default:
			present++
		}
	}
	if present > 0 && r.file.Cluster != nil && r.file.Cluster.Etcd.External != nil {
		r.about(ClusterKind).fail("etcd.external", "cannot be set beside hosts with role: etcd",
			"remove it; the members' settings go in etcd.local, and slipway stores the endpoints")
	}
	switch {
	case present == 0 || present == 3 || present == 5:
	case absent > 0 && present < 5: // a dead host must be able to leave before its replacement is there
		r.warn("hosts", etcdCount(present), "list three or five again soon")
	default:
		r.fail("hosts", etcdCount(present), "list three or five")
	}
}

func etcdCount(present int) string {
	if present == 1 {
		return "has one host with role: etcd"
	}
	return fmt.Sprintf("has %d hosts with role: etcd", present)
}

// etcdHost refuses what only a Node can have.
func (r report) etcdHost(at string, host FleetHost, pool Pool) {
	const remedy = "remove it; an etcd host is not a Node"
	refuse := func(name string, own, ofPool bool) {
		if own {
			r.fail(at+"."+name, "cannot be set with role: etcd", remedy)
		} else if ofPool {
			r.fail(at+".pool", is(host.Pool, "which sets %s", name), "give it another pool, or none; an etcd host is not a Node")
		}
	}
	refuse("labels", len(host.Labels) > 0, len(pool.Labels) > 0)
	refuse("taints", len(host.Taints) > 0, len(pool.Taints) > 0)
	refuse("kubeletExtraArgs", len(host.KubeletExtraArgs) > 0, len(pool.KubeletExtraArgs) > 0)
	refuse("kubelet", len(host.Kubelet) > 0, len(pool.Kubelet) > 0)
}
