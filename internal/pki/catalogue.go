package pki

import (
	"crypto/x509"
	"path/filepath"
	"slices"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/release"
)

// The names by which phases and commands know the CAs, the serving certificates and the service-account key.
const (
	ClusterCA          = "ca"
	FrontProxyCA       = "front-proxy-ca"
	EtcdCA             = "etcd-ca"
	APIServer          = "apiserver"
	EtcdServer         = "etcd-server"
	EtcdPeer           = "etcd-peer"
	ServiceAccountName = "sa"
)

// Kubelet is the reader of kubelet.conf. The other readers are static pods.
const Kubelet = "kubelet"

// Certificate is a certificate and its key in the PKI folder.
type Certificate struct {
	// Name is the subphase of certs that makes it.
	Name string
	// Base is the files' path in the folder, without .crt or .key.
	Base string
	// Signer is the Name of its CA, and empty for a CA.
	Signer  string
	Purpose string
	// Reader is the component that holds the key. It picks a new certificate up by itself, but not a new CA.
	Reader string

	profile func(*config.Spec) Profile
}

// CertPath is the certificate's file in a PKI folder.
func (c Certificate) CertPath(dir string) string { return filepath.Join(dir, c.Base+".crt") }

// KeyPath is the key's file in a PKI folder.
func (c Certificate) KeyPath(dir string) string { return filepath.Join(dir, c.Base+".key") }

// IsCA reports whether it signs others.
func (c Certificate) IsCA() bool { return c.Signer == "" }

// ForEtcd reports whether only a local etcd needs it.
func (c Certificate) ForEtcd() bool { return c.Name == EtcdCA || c.Signer == EtcdCA }

// OfMember reports whether only a host with an etcd member has it.
func (c Certificate) OfMember() bool { return c.Signer == EtcdCA && c.Reader != layout.APIServer }

// Profile is what the certificate says on a node.
func (c Certificate) Profile(spec *config.Spec) Profile { return c.profile(spec) }

// Certificates lists every certificate, each after its CA.
func Certificates() []Certificate {
	return []Certificate{
		{ClusterCA, "ca", "", "the cluster's CA", "", fixed(Profile{CommonName: "kubernetes"})},
		{APIServer, "apiserver", ClusterCA, "the API server's serving certificate", layout.APIServer, apiServer},
		{"apiserver-kubelet-client", "apiserver-kubelet-client", ClusterCA, "the API server's client certificate for kubelets", layout.APIServer, kubeletClient},
		{FrontProxyCA, "front-proxy-ca", "", "the front proxy's CA", "", fixed(Profile{CommonName: "front-proxy-ca"})},
		{"front-proxy-client", "front-proxy-client", FrontProxyCA, "the API server's client certificate for extension servers", layout.APIServer, fixed(Client("front-proxy-client"))},
		{EtcdCA, "etcd/ca", "", "etcd's CA", "", fixed(Profile{CommonName: "etcd-ca"})},
		{EtcdServer, "etcd/server", EtcdCA, "etcd's serving certificate", layout.Etcd, etcdMember(serverNames)},
		{EtcdPeer, "etcd/peer", EtcdCA, "etcd's certificate for its peers", layout.Etcd, etcdMember(peerNames)},
		{"etcd-healthcheck-client", "etcd/healthcheck-client", EtcdCA, "the client certificate for checks of etcd's health", "", fixed(Client("kube-etcd-healthcheck-client"))},
		{"apiserver-etcd-client", "apiserver-etcd-client", EtcdCA, "the API server's client certificate for etcd", layout.APIServer, fixed(Client("kube-apiserver-etcd-client"))},
	}
}

// CertificateNamed finds one of Certificates.
func CertificateNamed(name string) (Certificate, bool) {
	return find(Certificates(), func(c Certificate) bool { return c.Name == name })
}

// Kubeconfig is a kubeconfig whose client certificate the cluster's CA signs.
type Kubeconfig struct {
	File    string
	Purpose string
	// Reader is the component that reads the file, once, when it starts.
	Reader string

	profile func(*config.Spec) Profile
}

// Profile is what the client certificate says on a node. Its common name is also the user's name.
func (k Kubeconfig) Profile(spec *config.Spec) Profile { return k.profile(spec) }

// Server is the address that the file's holder dials. A control plane's components keep to
// their own API server, which is never of an older version than they are.
func (k Kubeconfig) Server(spec *config.Spec) string {
	if k.Reader == "" {
		return spec.OutsideURL()
	}
	if k.Reader == Kubelet && (!spec.ControlPlane || !spec.Gate(release.ControlPlaneKubeletLocalMode)) {
		return spec.ControlPlaneURL()
	}
	return spec.LocalAPIURL()
}

// Kubeconfigs lists the first control plane's kubeconfigs.
func Kubeconfigs() []Kubeconfig {
	return []Kubeconfig{
		{layout.AdminConf, "the administrator's kubeconfig", "", fixed(Client("kubernetes-admin", clusterAdmins))},
		{layout.SuperAdminConf, "the emergency kubeconfig, which bypasses RBAC", "", fixed(Client("kubernetes-super-admin", "system:masters"))},
		{layout.KubeletConf, "the kubelet's first kubeconfig", Kubelet, func(spec *config.Spec) Profile { return NodeClient(spec.Node.Name) }},
		{layout.ControllerManagerConf, "the controller manager's kubeconfig", layout.ControllerManager, fixed(Client("system:kube-controller-manager"))},
		{layout.SchedulerConf, "the scheduler's kubeconfig", layout.Scheduler, fixed(Client("system:kube-scheduler"))},
	}
}

// KubeconfigNamed finds one of Kubeconfigs.
func KubeconfigNamed(file string) (Kubeconfig, bool) {
	return find(Kubeconfigs(), func(k Kubeconfig) bool { return k.File == file })
}

func find[T any](all []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i], true
	}
	return found, false
}

const clusterAdmins = "kubeadm:cluster-admins"

func fixed(p Profile) func(*config.Spec) Profile { return func(*config.Spec) Profile { return p } }

func apiServer(spec *config.Spec) Profile {
	endpoint, _ := config.SplitEndpoint(spec.Cluster.ControlPlaneEndpoint)
	return Profile{CommonName: "kube-apiserver", Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}.
		serving("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+spec.Cluster.Networking.DNSDomain).
		serving(spec.Node.Name, spec.APIServiceIP().String(), spec.Endpoint.AdvertiseAddress, endpoint).
		serving(spec.Cluster.APIServer.CertSANs...).
		serving(spec.Facts.FormerAddresses...)
}

func kubeletClient(spec *config.Spec) Profile {
	const name = "kube-apiserver-kubelet-client"
	if spec.Release.KubeletClientBinding() {
		return Client(name)
	}
	return Client(name, clusterAdmins)
}

// A member is also a client: of its peers, and of itself for the gRPC gateway.
func etcdMember(extraHosts func(*config.LocalEtcd, config.Facts) []string) func(*config.Spec) Profile {
	return func(spec *config.Spec) Profile {
		p := Profile{CommonName: spec.Node.Name, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}.
			serving(spec.Node.Name, "localhost", spec.Endpoint.AdvertiseAddress, "127.0.0.1", "::1")
		if local := spec.Cluster.Etcd.Local; local != nil {
			return p.serving(extraHosts(local, spec.Facts)...)
		}
		return p
	}
}

// SharedFile is a file that is the same on every control plane.
type SharedFile struct {
	// Entry is its name in the kubeadm-certs Secret.
	Entry string
	Path  string
	// Private is set for a key.
	Private bool
	// Optional is set for a CA's key, which an external CA keeps to itself.
	Optional bool
}

// SharedFiles lists what a new control plane needs from an old one. Each key comes before its
// certificate, so that a copy cut short does not look like an external CA.
func SharedFiles(spec *config.Spec) []SharedFile {
	dir := spec.Cluster.CertificatesDir
	var files []SharedFile
	for _, c := range Certificates() {
		if c.IsCA() && (!c.ForEtcd() || !spec.ExternalEtcd()) {
			files = append(files,
				SharedFile{Entry: c.Name + ".key", Path: c.KeyPath(dir), Private: true, Optional: true},
				SharedFile{Entry: c.Name + ".crt", Path: c.CertPath(dir)})
		}
	}
	key, public := ServiceAccountPaths(dir)
	files = append(files, SharedFile{Entry: "sa.key", Path: key, Private: true}, SharedFile{Entry: "sa.pub", Path: public, Private: true})
	if spec.Cluster.OwnsEncryption() {
		files = append(files, SharedFile{Entry: "encryption.yaml", Path: config.EncryptionFile(dir), Private: true})
	}
	if spec.HostedEtcd() { // the certificate is among the external ones, where kubeadm looks for it
		ca, _ := CertificateNamed(EtcdCA)
		files = append(files, SharedFile{Entry: ca.Name + ".key", Path: ca.KeyPath(dir), Private: true, Optional: true})
	}
	if etcd := spec.Cluster.Etcd.External; etcd != nil {
		files = append(files,
			SharedFile{Entry: "external-etcd-ca.crt", Path: etcd.CAFile},
			SharedFile{Entry: "external-etcd.key", Path: spec.EtcdClient().Key, Private: true},
			SharedFile{Entry: "external-etcd.crt", Path: spec.EtcdClient().Cert})
	}
	return files
}

// ServiceAccountPaths gives the files of the key that signs service-account tokens.
func ServiceAccountPaths(dir string) (key, public string) {
	return filepath.Join(dir, "sa.key"), filepath.Join(dir, "sa.pub")
}

// serverNames covers a former address, at which the member serves until it has restarted.
func serverNames(e *config.LocalEtcd, facts config.Facts) []string {
	return slices.Concat(e.ServerCertSANs, facts.FormerAddresses)
}

// peerNames covers a former address too: a member refuses a peer that dials from an address which its certificate lacks.
func peerNames(e *config.LocalEtcd, facts config.Facts) []string {
	return slices.Concat(e.PeerCertSANs, facts.FormerAddresses)
}

// ReadersOfCA lists the static pods that read a CA, and that must restart when it changes. The kubelet reads the cluster's too.
func ReadersOfCA(name string) []string {
	if name == EtcdCA {
		return []string{layout.Etcd, layout.APIServer}
	}
	return []string{layout.APIServer, layout.ControllerManager}
}
