package config

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/layout"
)

// kubeadm's defaults.
const (
	DefaultBindPort            = 6443
	DefaultImageRepository     = "registry.k8s.io"
	DefaultServiceSubnet       = "10.96.0.0/12"
	DefaultDNSDomain           = "cluster.local"
	DefaultTokenGroup          = "system:bootstrappers:kubeadm:default-node-token"
	DefaultTokenTTL            = 24 * time.Hour
	DefaultCertificateValidity = 365 * 24 * time.Hour
	DefaultCAValidity          = 10 * DefaultCertificateValidity
	// ControlPlaneTaint keeps ordinary pods off a control-plane node.
	ControlPlaneTaint = "node-role.kubernetes.io/control-plane"
)

// copyOf returns a deep copy, or the empty value for nil, so that defaults never reach the File.
func copyOf[T any](original *T) T {
	var result T
	_ = convert(original, &result) // a config type always converts to itself
	return result
}

func orDuration(set *metav1.Duration, fallback time.Duration) *metav1.Duration {
	return cmp.Or(set, &metav1.Duration{Duration: fallback})
}

func typeMeta(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: V1beta4, Kind: kind} }

// The defaulted* functions apply the defaults that are the same on every host.

func (f *File) defaultedInit() InitConfiguration {
	c := copyOf(f.Init)
	c.TypeMeta = typeMeta(InitKind)
	if len(c.BootstrapTokens) == 0 {
		c.BootstrapTokens = []BootstrapToken{{}}
	}
	for i := range c.BootstrapTokens {
		c.BootstrapTokens[i].setDefaults()
	}
	c.NodeRegistration.setDefaults(true)
	c.LocalAPIEndpoint.BindPort = cmp.Or(c.LocalAPIEndpoint.BindPort, DefaultBindPort)
	c.Timeouts = f.defaultedTimeouts(c.Timeouts)
	return c
}

func (f *File) defaultedCluster() ClusterConfiguration {
	c := copyOf(f.Cluster)
	c.TypeMeta = typeMeta(ClusterKind)
	c.Networking.ServiceSubnet = cmp.Or(c.Networking.ServiceSubnet, DefaultServiceSubnet)
	c.Networking.DNSDomain = cmp.Or(c.Networking.DNSDomain, DefaultDNSDomain)
	c.CertificatesDir = cmp.Or(c.CertificatesDir, layout.Layout{}.PKIDir())
	c.ImageRepository = cmp.Or(c.ImageRepository, DefaultImageRepository)
	c.ClusterName = cmp.Or(c.ClusterName, "kubernetes")
	c.EncryptionAlgorithm = cmp.Or(c.EncryptionAlgorithm, RSA2048)
	c.CertificateValidityPeriod = orDuration(c.CertificateValidityPeriod, DefaultCertificateValidity)
	c.CACertificateValidityPeriod = orDuration(c.CACertificateValidityPeriod, DefaultCAValidity)
	if c.Etcd.External == nil {
		c.Etcd.Local = cmp.Or(c.Etcd.Local, &LocalEtcd{})
	}
	if local := c.Etcd.Local; local != nil {
		local.DataDir = cmp.Or(local.DataDir, "/var/lib/etcd")
	}
	for i, name := range c.APIServer.CertSANs {
		c.APIServer.CertSANs[i] = strings.ToLower(name)
	}
	return c
}

func (f *File) defaultedJoin(l layout.Layout) JoinConfiguration {
	c := copyOf(f.Join)
	c.TypeMeta = typeMeta(JoinKind)
	c.CACertPath = l.Path(cmp.Or(c.CACertPath, l.PKIDir()+"/ca.crt"))
	if token := c.Discovery.BootstrapToken; token != nil {
		c.Discovery.TLSBootstrapToken = cmp.Or(c.Discovery.TLSBootstrapToken, token.Token)
	}
	if file := c.Discovery.File; file != nil {
		file.KubeConfigPath = strings.TrimPrefix(file.KubeConfigPath, "file://")
	}
	c.NodeRegistration.setDefaults(c.ControlPlane != nil)
	if c.ControlPlane != nil {
		c.ControlPlane.LocalAPIEndpoint.BindPort = cmp.Or(c.ControlPlane.LocalAPIEndpoint.BindPort, DefaultBindPort)
	}
	c.Timeouts = f.defaultedTimeouts(c.Timeouts)
	return c
}

func (f *File) defaultedReset(l layout.Layout) ResetConfiguration {
	c := copyOf(f.Reset)
	c.TypeMeta = typeMeta(ResetKind)
	c.CertificatesDir = l.Path(cmp.Or(c.CertificatesDir, l.PKIDir()))
	c.CRISocket = withScheme(c.CRISocket)
	c.Timeouts = f.defaultedTimeouts(c.Timeouts)
	return c
}

func (f *File) defaultedUpgrade() UpgradeConfiguration {
	c := copyOf(f.Upgrade)
	c.TypeMeta = typeMeta(UpgradeKind)
	for _, option := range []**bool{
		&c.Apply.CertificateRenewal, &c.Apply.EtcdUpgrade, &c.Apply.ImagePullSerial,
		&c.Node.CertificateRenewal, &c.Node.EtcdUpgrade, &c.Node.ImagePullSerial, &c.Plan.EtcdUpgrade,
	} {
		*option = cmp.Or(*option, new(true))
	}
	c.Apply.ImagePullPolicy = cmp.Or(c.Apply.ImagePullPolicy, corev1.PullIfNotPresent)
	c.Node.ImagePullPolicy = cmp.Or(c.Node.ImagePullPolicy, corev1.PullIfNotPresent)
	c.Timeouts = f.defaultedTimeouts(c.Timeouts)
	return c
}

func (f *File) defaultedTimeouts(set *Timeouts) *Timeouts {
	t := copyOf(set)
	return &Timeouts{
		ControlPlaneComponentHealthCheck: orDuration(cmp.Or(t.ControlPlaneComponentHealthCheck, f.controlPlaneTimeout), 4*time.Minute),
		KubeletHealthCheck:               orDuration(t.KubeletHealthCheck, 4*time.Minute),
		KubernetesAPICall:                orDuration(t.KubernetesAPICall, time.Minute),
		EtcdAPICall:                      orDuration(t.EtcdAPICall, 2*time.Minute),
		TLSBootstrap:                     orDuration(t.TLSBootstrap, 5*time.Minute),
		Discovery:                        orDuration(t.Discovery, 5*time.Minute),
		UpgradeManifests:                 orDuration(t.UpgradeManifests, 5*time.Minute),
	}
}

func (t *BootstrapToken) setDefaults() {
	if t.Expires == nil {
		t.TTL = orDuration(t.TTL, DefaultTokenTTL)
	}
	if len(t.Usages) == 0 {
		t.Usages = []string{"signing", "authentication"}
	}
	if len(t.Groups) == 0 && t.authenticates() {
		t.Groups = []string{DefaultTokenGroup}
	}
}

func (n *NodeRegistrationOptions) setDefaults(controlPlane bool) {
	n.Name = nodeName(n.Name)
	n.CRISocket = withScheme(n.CRISocket)
	n.ImagePullPolicy = cmp.Or(n.ImagePullPolicy, corev1.PullIfNotPresent)
	n.ImagePullSerial = cmp.Or(n.ImagePullSerial, new(true))
	if controlPlane && n.Taints == nil {
		n.Taints = []corev1.Taint{{Key: ControlPlaneTaint, Effect: corev1.TaintEffectNoSchedule}}
	}
}

func nodeName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// withScheme turns a bare socket path into a URL.
func withScheme(socket string) string {
	switch {
	case strings.HasPrefix(socket, "//./pipe/") || strings.HasPrefix(socket, `\\.\pipe\`):
		return "npipe://" + strings.ReplaceAll(socket, `\`, "/")
	case strings.HasPrefix(socket, "/"):
		return "unix://" + socket
	}
	return socket
}

func (facts Facts) criSocket() string {
	if facts.Layout.Windows() {
		return cmp.Or(facts.CRISocket, "npipe:////./pipe/containerd-containerd")
	}
	return cmp.Or(facts.CRISocket, "unix:///var/run/containerd/containerd.sock")
}

func (n *NodeRegistrationOptions) setHostDefaults(facts Facts) {
	n.Name = cmp.Or(n.Name, nodeName(facts.Hostname))
	if facts.Offline {
		n.Name = cmp.Or(n.Name, exampleNode)
	}
	n.CRISocket = cmp.Or(n.CRISocket, facts.criSocket())
}

// setHostDefaults replaces an empty or unspecified address with that of the default route, and leaves
// it unspecified when there is none. An empty address prefers the family of the cluster's services.
func (e *APIEndpoint) setHostDefaults(facts Facts, services []netip.Prefix) {
	addr, err := netip.ParseAddr(e.AdvertiseAddress)
	if e.AdvertiseAddress != "" && err != nil {
		return
	}
	switch {
	case err == nil && !addr.IsUnspecified():
	case addr.Is6() || !addr.IsValid() && len(services) > 0 && services[0].Addr().Is6():
		addr = cmp.Or(facts.DefaultIPv6, facts.DefaultIPv4, netip.IPv6Unspecified())
	default:
		addr = cmp.Or(facts.DefaultIPv4, facts.DefaultIPv6, netip.IPv4Unspecified())
	}
	e.AdvertiseAddress = addr.Unmap().String()
}
