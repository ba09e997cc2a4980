package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/layout"
	"slipway/internal/patch"
	"slipway/internal/release"
)

// The images that are not static pods.
const (
	KubeProxyImage = "kube-proxy"
	CoreDNSImage   = "coredns"
	PauseImage     = "pause"
)

// Facts is what defaults need to know about the host.
type Facts struct {
	// Program is the name that the binary was started under.
	Program string
	// Offline means that no host is described: the config is judged for whichever machine will use it.
	Offline  bool
	Layout   layout.Layout
	Hostname string
	// CRISocket is the detected runtime, used when the config names none.
	CRISocket string
	// KubeletVersion is empty when there is no kubelet.
	KubeletVersion string
	// Kubelet is set only on a host that is a node already.
	Kubelet KubeletFiles
	// Inherited is nil unless the node has joined kubelets that another tool set up.
	Inherited *Inherited
	// EtcdClient is what the host's API server has now.
	EtcdClient EtcdClientFiles
	// KubeadmVersion is the value of KubeadmVersionEnv.
	KubeadmVersion string
	// BundledTags are those of the bundles that were installed here.
	BundledTags              release.BundledTags
	DefaultIPv4, DefaultIPv6 netip.Addr
	SystemdResolved          bool
	ProxyEnv                 []corev1.EnvVar
	// FormerAddresses are those that a host has besides the one it runs at, around a move. Clients may dial one, and its etcd may dial from one.
	FormerAddresses []string
	// EtcdName is that of a member which was taken over with a name of its own. Any other is named as its node.
	EtcdName string
	// CACertDirs are those of kubeadm's optional host CA folders that exist.
	CACertDirs []string
	// NoFlexVolumeDir says that the usual folder of FlexVolume plugins is missing, and that a read-only /usr keeps it from being made.
	NoFlexVolumeDir bool
	Patches         []patch.File
}

// KubeadmVersionEnv names the environment variable that sets the kubeadm release to stand in for.
const KubeadmVersionEnv = "SLIPWAY_KUBEADM_VERSION"

// Stored is the YAML in a cluster's ConfigMaps. All but Cluster may be empty.
type Stored struct{ Cluster, Kubelet, KubeProxy, Settings string }

// Spec is one node's resolved and defaulted input. Nothing changes it once it is made.
type Spec struct {
	Program string
	Layout  layout.Layout
	Release release.Release
	Facts   Facts
	Source  *File

	Cluster      ClusterConfiguration
	Node         NodeRegistrationOptions
	ControlPlane bool
	// EtcdHost is set on a host that runs only etcd. See OnEtcdHost.
	EtcdHost bool
	// Endpoint is this node's API endpoint. It is zero on a worker. An etcd host has only the address.
	Endpoint APIEndpoint

	Tokens         []BootstrapToken
	CertificateKey string
	Timeouts       Timeouts
	PatchesDir     string
	SkipPhases     []string

	// Kubelet and KubeProxy are cluster-wide: they hold kubeadm's defaults and nothing of this node's.
	Kubelet, KubeProxy Document
	// KubeletProvided and KubeProxyProvided report that the user supplied the document.
	KubeletProvided, KubeProxyProvided bool
	Settings                           Settings
}

// Gate reports whether the feature of one of kubeadm's gates is in effect.
func (s *Spec) Gate(name string) bool { return s.Release.GateEnabled(name, s.Cluster.FeatureGates) }

// KeyAlgorithm is the algorithm of new keys. The old PublicKeysECDSA gate wins when it is set.
func (s *Spec) KeyAlgorithm() EncryptionAlgorithm {
	ecdsa, set := s.Cluster.FeatureGates[release.PublicKeysECDSA]
	switch {
	case !set:
		return s.Cluster.EncryptionAlgorithm
	case ecdsa:
		return ECDSAP256
	}
	return RSA2048
}

// ExternalEtcd reports that the control planes have no members of their own.
func (s *Spec) ExternalEtcd() bool { return s.Cluster.Etcd.External != nil }

// EtcdName is what this host's member of etcd is called.
func (s *Spec) EtcdName() string { return cmp.Or(s.Facts.EtcdName, s.Node.Name) }

// Place is where the user's file sets a field, or "".
func (s *Spec) Place(kind, path string) string { return s.Source.Place(kind, path) }

// LocalAPIURL is the address of this node's API server.
func (s *Spec) LocalAPIURL() string { return s.Endpoint.URL() }

// ControlPlaneURL is the address that the whole cluster uses: controlPlaneEndpoint, else this node's.
func (s *Spec) ControlPlaneURL() string {
	if s.Cluster.ControlPlaneEndpoint == "" {
		return s.LocalAPIURL()
	}
	host, port := SplitEndpoint(s.Cluster.ControlPlaneEndpoint)
	return "https://" + net.JoinHostPort(host, cmp.Or(port, strconv.Itoa(int(cmp.Or(s.Endpoint.BindPort, DefaultBindPort)))))
}

// SplitEndpoint splits host[:port]. The port is "" when there is none.
func SplitEndpoint(endpoint string) (host, port string) {
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil {
		return endpoint, ""
	}
	return host, port
}

// ServiceRanges returns the service ranges, the primary one first.
func (s *Spec) ServiceRanges() []netip.Prefix { return ranges(s.Cluster.Networking.ServiceSubnet) }

// PodRanges returns the pod ranges, if any.
func (s *Spec) PodRanges() []netip.Prefix { return ranges(s.Cluster.Networking.PodSubnet) }

// ranges leaves out what does not parse, which validation reports.
func ranges(list string) []netip.Prefix {
	var result []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			result = append(result, prefix.Masked())
		}
	}
	return result
}

// APIServiceIP is the address of the kubernetes Service.
func (s *Spec) APIServiceIP() netip.Addr { return s.serviceIP(1) }

// DNSIP is the address of the kube-dns Service.
func (s *Spec) DNSIP() netip.Addr { return s.serviceIP(10) }

func (s *Spec) serviceIP(index int) netip.Addr {
	all := s.ServiceRanges()
	if len(all) == 0 {
		return netip.Addr{}
	}
	addr := all[0].Addr()
	for range index {
		addr = addr.Next()
	}
	return addr
}

// Tags are the default ones on this node. assumed says that they are an earlier release's.
func (s *Spec) Tags() (tags release.Tags, assumed bool) { return s.Release.Tags(s.Facts.BundledTags) }

// Image is the full name of a static pod's image, or of KubeProxyImage, CoreDNSImage or PauseImage.
func (s *Spec) Image(component string) string {
	repository, tag := s.Cluster.ImageRepository, strings.ReplaceAll(s.Release.Kubernetes(), "+", "_")
	tags, _ := s.Tags()
	var override ImageMeta
	switch component {
	case layout.APIServer, layout.ControllerManager, layout.Scheduler:
		tag = strings.ReplaceAll(s.Programs(), "+", "_")
	case layout.Etcd:
		tag = tags.Etcd
		if local := s.Cluster.Etcd.Local; local != nil {
			override = local.ImageMeta
		}
	case CoreDNSImage:
		tag, override = tags.CoreDNS, s.Cluster.DNS.ImageMeta
		// Only the default registry keeps CoreDNS in a folder of its own.
		if cmp.Or(override.ImageRepository, repository) == DefaultImageRepository {
			component = "coredns/coredns"
		}
	case PauseImage:
		tag = tags.Pause
	}
	return cmp.Or(override.ImageRepository, repository) + "/" + component + ":" + cmp.Or(override.ImageTag, tag)
}

// Images lists what a control-plane node needs, in kubeadm's order.
func (s *Spec) Images() []string {
	images := []string{s.Image(layout.APIServer), s.Image(layout.ControllerManager), s.Image(layout.Scheduler)}
	if !s.Cluster.Proxy.Disabled {
		images = append(images, s.Image(KubeProxyImage))
	}
	if !s.Cluster.DNS.Disabled {
		images = append(images, s.Image(CoreDNSImage))
	}
	images = append(images, s.Image(PauseImage))
	if !s.ExternalEtcd() {
		images = append(images, s.Image(layout.Etcd))
	}
	if s.Balanced() {
		images = append(images, s.BalancerImage())
	}
	if s.RunsFlannel() {
		images = append(images, s.FlannelImage())
	}
	if s.Settings.EnforcesPolicies() {
		images = append(images, s.PolicyEnforcerImage())
	}
	return images
}

// StoredCluster is the YAML for the kubeadm-config ConfigMap.
func (s *Spec) StoredCluster() []byte {
	data, _ := Marshal(s.Cluster) // a ClusterConfiguration always encodes
	return data
}

// Components lists the static pods that the node cannot do without.
func (s *Spec) Components() []string {
	switch {
	case s.EtcdHost:
		return []string{layout.Etcd}
	case !s.ControlPlane:
		return nil
	case s.ExternalEtcd():
		return layout.APIComponents()
	}
	return layout.StaticPods()
}

// APITimeout bounds the retries of one call to the API.
func (s *Spec) APITimeout() time.Duration { return s.Timeouts.KubernetesAPICall.Duration }

// OwnEndpoint is nil on a worker.
func (s *Spec) OwnEndpoint() *APIEndpoint {
	if !s.ControlPlane {
		return nil
	}
	return &s.Endpoint
}

// URL is where the API server listens.
func (e APIEndpoint) URL() string {
	return "https://" + net.JoinHostPort(e.AdvertiseAddress, strconv.Itoa(int(e.BindPort)))
}

// HostOf is the host in a URL, or "".
func HostOf(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// PodName is what the kubelet calls a static pod on this node.
func (s *Spec) PodName(manifestName string) string {
	override, _ := ArgValue(s.Node.KubeletExtraArgs, "hostname-override")
	return manifestName + "-" + nodeName(cmp.Or(override, s.Node.Name))
}
