package config

import (
	"cmp"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Profile is a set of settings.
type Profile string

// The profiles.
const (
	DefaultProfile Profile = "default"
	Hardened       Profile = "hardened"
)

// Reached holds back a flag until every node is ready for it, or keeps one for as long as the data needs it.
type Reached struct {
	// KubeletsVerified says that every kubelet was seen to serve a certificate from the cluster's CA.
	KubeletsVerified bool `json:"kubeletsVerified,omitempty"`
	// SecretsEncrypted says that slipway's encryption config has a key for Secrets.
	SecretsEncrypted bool `json:"secretsEncrypted,omitempty"`
}

// The API server's flags that the Settings can bring.
const (
	EncryptionFlag  = "encryption-provider-config"
	AuditPolicyFlag = "audit-policy-file"
	KubeletCAFlag   = "kubelet-certificate-authority"
	auditLogFlag    = "audit-log-path"
)

// The hardened profile's audit files.
const (
	AuditPolicyFile = "/etc/kubernetes/hardened/audit-policy.yaml"
	auditLogFile    = "/var/log/kube-apiserver/audit.log"
)

const servingField = "serverTLSBootstrap"

// Hardened reports the profile.
func (s Settings) Hardened() bool { return s.Profile == Hardened }

// EncryptsSecrets follows the profile unless it is set.
func (s Settings) EncryptsSecrets() bool { return *cmp.Or(s.SecretsEncryption, new(s.Hardened())) }

// SignsKubelets follows the profile unless it is set.
func (s Settings) SignsKubelets() bool {
	return *cmp.Or(s.KubeletServingCertificates, new(s.Hardened()))
}

// Progress is Reached, or zero.
func (s Settings) Progress() Reached { return *cmp.Or(s.Reached, new(Reached)) }

// EncryptionFile is slipway's own config. It lies among the keys, which every tool mounts, backs up and resets.
func EncryptionFile(certificatesDir string) string {
	return path.Join(certificatesDir, "encryption.yaml")
}

// OwnsEncryption reports an API server that reads slipway's encryption config, and not the operator's or none.
func (c ClusterConfiguration) OwnsEncryption() bool {
	file, _ := ArgValue(c.APIServer.ExtraArgs, EncryptionFlag)
	return file == EncryptionFile(c.CertificatesDir)
}

// securityAdditions are the API server's flags and volumes that the Settings stand for, and the flags of its two clients.
func (s *Spec) securityAdditions() (server ControlPlaneComponent, clients []Arg) {
	add := func(name, value string) { server.ExtraArgs = append(server.ExtraArgs, Arg{Name: name, Value: value}) }
	if s.Settings.EncryptsSecrets() || s.Settings.Progress().SecretsEncrypted {
		add(EncryptionFlag, EncryptionFile(s.Cluster.CertificatesDir))
	}
	if s.Settings.SignsKubelets() && s.Settings.Progress().KubeletsVerified {
		add(KubeletCAFlag, path.Join(s.Cluster.CertificatesDir, "ca.crt"))
	}
	if !s.Settings.Hardened() {
		return server, nil
	}
	add("profiling", "false")
	add("service-account-extend-token-expiration", "false")
	add(AuditPolicyFlag, AuditPolicyFile)
	add(auditLogFlag, auditLogFile)
	if own, _ := ArgValue(s.Cluster.APIServer.ExtraArgs, auditLogFlag); own != "-" { // standard output is not rotated
		add("audit-log-maxage", "30")
		add("audit-log-maxbackup", "10")
		add("audit-log-maxsize", "100")
	}
	for _, volume := range []struct{ flag, file string }{{AuditPolicyFlag, AuditPolicyFile}, {auditLogFlag, auditLogFile}} {
		if own, set := ArgValue(s.Cluster.APIServer.ExtraArgs, volume.flag); !set || own == volume.file {
			dir := path.Dir(volume.file)
			server.ExtraVolumes = append(server.ExtraVolumes, HostPathMount{
				Name: "hardened-" + volume.flag, HostPath: dir, MountPath: dir, ReadOnly: volume.flag == AuditPolicyFlag, PathType: corev1.HostPathDirectoryOrCreate,
			})
		}
	}
	return server, []Arg{{Name: "profiling", Value: "false"}}
}

// addSecurity spells the Settings out in kubeadm's own documents, so that kubeadm keeps them too.
// ownKubelet is the operator's KubeletConfiguration, which may be nil.
func (s *Spec) addSecurity(ownKubelet Document) {
	reached := s.Settings.Progress()
	reached.KubeletsVerified = reached.KubeletsVerified && s.Settings.SignsKubelets()
	if s.Settings.Reached = &reached; reached == (Reached{}) {
		s.Settings.Reached = nil
	}
	server, clients := s.securityAdditions()
	withArgs := func(component *ControlPlaneComponent, args []Arg) {
		for _, arg := range args {
			if _, own := ArgValue(component.ExtraArgs, arg.Name); !own {
				component.ExtraArgs = append(slices.Clip(component.ExtraArgs), arg)
			}
		}
	}
	api := &s.Cluster.APIServer.ControlPlaneComponent
	withArgs(api, server.ExtraArgs)
	withArgs(&s.Cluster.ControllerManager, clients)
	withArgs(&s.Cluster.Scheduler, clients)
	for _, volume := range server.ExtraVolumes {
		if !slices.ContainsFunc(api.ExtraVolumes, func(own HostPathMount) bool { return own.MountPath == volume.MountPath }) {
			api.ExtraVolumes = append(slices.Clip(api.ExtraVolumes), volume)
		}
	}
	if _, set := ownKubelet.Bool(servingField); !set && s.Settings.SignsKubelets() {
		s.Kubelet = s.Kubelet.With(true, servingField)
	}
}

// OwnDocuments are the cluster's without what the Settings have added.
func (s *Spec) OwnDocuments() (ClusterConfiguration, Document) {
	cluster, kubelet := s.Cluster, s.Kubelet
	cluster.Etcd = s.ownEtcd()
	server, clients := s.securityAdditions()
	cluster.APIServer.ExtraArgs = without(cluster.APIServer.ExtraArgs, server.ExtraArgs)
	cluster.APIServer.ExtraVolumes = without(cluster.APIServer.ExtraVolumes, server.ExtraVolumes)
	cluster.APIServer.CertSANs = without(cluster.APIServer.CertSANs, s.Settings.userNames())
	cluster.ControllerManager.ExtraArgs = without(cluster.ControllerManager.ExtraArgs, clients)
	cluster.Scheduler.ExtraArgs = without(cluster.Scheduler.ExtraArgs, clients)
	if s.Settings.SignsKubelets() {
		kubelet = kubelet.Clone()
		delete(kubelet, servingField)
	}
	return cluster, kubelet
}

func without[T comparable](all, added []T) (rest []T) {
	for _, item := range all {
		if !slices.Contains(added, item) {
			rest = append(rest, item)
		}
	}
	return rest
}

func (r report) security(s *Spec) {
	if on, _ := s.Kubelet.Bool(servingField); s.Settings.SignsKubelets() && !on {
		r.about(KubeletKind).fail(servingField, "is false, and the Settings ask for signed kubelet certificates", "remove it, or set kubeletServingCertificates: false")
	}
}
