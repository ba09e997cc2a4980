package config

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API versions of the documents in a config file.
const (
	V1beta4             = "kubeadm.k8s.io/v1beta4"
	V1beta3             = "kubeadm.k8s.io/v1beta3"
	KubeletAPIVersion   = "kubelet.config.k8s.io/v1beta1"
	KubeProxyAPIVersion = "kubeproxy.config.k8s.io/v1alpha1"
	SettingsAPIVersion  = "slipway/v1alpha1"
)

// The kinds of document in a config file.
const (
	InitKind      = "InitConfiguration"
	ClusterKind   = "ClusterConfiguration"
	JoinKind      = "JoinConfiguration"
	ResetKind     = "ResetConfiguration"
	UpgradeKind   = "UpgradeConfiguration"
	KubeletKind   = "KubeletConfiguration"
	KubeProxyKind = "KubeProxyConfiguration"
	SettingsKind  = "Settings"
)

// InitConfiguration holds what is particular to the first node.
type InitConfiguration struct {
	metav1.TypeMeta  `json:",inline"`
	BootstrapTokens  []BootstrapToken        `json:"bootstrapTokens,omitempty"`
	DryRun           bool                    `json:"dryRun,omitempty"`
	NodeRegistration NodeRegistrationOptions `json:"nodeRegistration"`
	LocalAPIEndpoint APIEndpoint             `json:"localAPIEndpoint"`
	CertificateKey   string                  `json:"certificateKey,omitempty"`
	SkipPhases       []string                `json:"skipPhases,omitempty"`
	Patches          *Patches                `json:"patches,omitempty"`
	Timeouts         *Timeouts               `json:"timeouts,omitempty"`
}

// JoinConfiguration holds what is particular to a joining node.
type JoinConfiguration struct {
	metav1.TypeMeta  `json:",inline"`
	DryRun           bool                    `json:"dryRun,omitempty"`
	NodeRegistration NodeRegistrationOptions `json:"nodeRegistration"`
	CACertPath       string                  `json:"caCertPath,omitempty"`
	Discovery        Discovery               `json:"discovery"`
	ControlPlane     *JoinControlPlane       `json:"controlPlane,omitempty"`
	SkipPhases       []string                `json:"skipPhases,omitempty"`
	Patches          *Patches                `json:"patches,omitempty"`
	Timeouts         *Timeouts               `json:"timeouts,omitempty"`
}

// JoinControlPlane makes a joining node a control plane.
type JoinControlPlane struct {
	LocalAPIEndpoint APIEndpoint `json:"localAPIEndpoint"`
	CertificateKey   string      `json:"certificateKey,omitempty"`
}

// Discovery says how a joining node finds and trusts its cluster.
type Discovery struct {
	BootstrapToken    *BootstrapTokenDiscovery `json:"bootstrapToken,omitempty"`
	File              *FileDiscovery           `json:"file,omitempty"`
	TLSBootstrapToken string                   `json:"tlsBootstrapToken,omitempty"`
}

// BootstrapTokenDiscovery trusts the cluster that signed its address with a token.
type BootstrapTokenDiscovery struct {
	Token                    string   `json:"token"`
	APIServerEndpoint        string   `json:"apiServerEndpoint,omitempty"`
	CACertHashes             []string `json:"caCertHashes,omitempty"`
	UnsafeSkipCAVerification bool     `json:"unsafeSkipCAVerification,omitempty"`
}

// FileDiscovery trusts the cluster in a kubeconfig, named by a path or an HTTPS URL.
type FileDiscovery struct {
	KubeConfigPath string `json:"kubeConfigPath"`
}

// ResetConfiguration holds the options of reset.
type ResetConfiguration struct {
	metav1.TypeMeta       `json:",inline"`
	CleanupTmpDir         bool      `json:"cleanupTmpDir,omitempty"`
	CertificatesDir       string    `json:"certificatesDir,omitempty"`
	CRISocket             string    `json:"criSocket,omitempty"`
	DryRun                bool      `json:"dryRun,omitempty"`
	Force                 bool      `json:"force,omitempty"`
	IgnorePreflightErrors []string  `json:"ignorePreflightErrors,omitempty"`
	SkipPhases            []string  `json:"skipPhases,omitempty"`
	UnmountFlags          []string  `json:"unmountFlags,omitempty"`
	Timeouts              *Timeouts `json:"timeouts,omitempty"`
}

// UpgradeConfiguration holds the options of each upgrade command.
type UpgradeConfiguration struct {
	metav1.TypeMeta `json:",inline"`
	Apply           UpgradeApplyConfiguration `json:"apply"`
	Diff            UpgradeDiffConfiguration  `json:"diff"`
	Node            UpgradeNodeConfiguration  `json:"node"`
	Plan            UpgradePlanConfiguration  `json:"plan"`
	Timeouts        *Timeouts                 `json:"timeouts,omitempty"`
}

// UpgradeApplyConfiguration holds the options of upgrade apply.
type UpgradeApplyConfiguration struct {
	KubernetesVersion         string            `json:"kubernetesVersion,omitempty"`
	AllowExperimentalUpgrades *bool             `json:"allowExperimentalUpgrades,omitempty"`
	AllowRCUpgrades           *bool             `json:"allowRCUpgrades,omitempty"`
	CertificateRenewal        *bool             `json:"certificateRenewal,omitempty"`
	DryRun                    *bool             `json:"dryRun,omitempty"`
	EtcdUpgrade               *bool             `json:"etcdUpgrade,omitempty"`
	ForceUpgrade              *bool             `json:"forceUpgrade,omitempty"`
	IgnorePreflightErrors     []string          `json:"ignorePreflightErrors,omitempty"`
	Patches                   *Patches          `json:"patches,omitempty"`
	PrintConfig               *bool             `json:"printConfig,omitempty"`
	SkipPhases                []string          `json:"skipPhases,omitempty"`
	ImagePullPolicy           corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial           *bool             `json:"imagePullSerial,omitempty"`
}

// UpgradeDiffConfiguration holds the options of upgrade diff.
type UpgradeDiffConfiguration struct {
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	DiffContextLines  int    `json:"contextLines,omitempty"`
}

// UpgradeNodeConfiguration holds the options of upgrade node.
type UpgradeNodeConfiguration struct {
	CertificateRenewal    *bool             `json:"certificateRenewal,omitempty"`
	DryRun                *bool             `json:"dryRun,omitempty"`
	EtcdUpgrade           *bool             `json:"etcdUpgrade,omitempty"`
	IgnorePreflightErrors []string          `json:"ignorePreflightErrors,omitempty"`
	SkipPhases            []string          `json:"skipPhases,omitempty"`
	Patches               *Patches          `json:"patches,omitempty"`
	ImagePullPolicy       corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial       *bool             `json:"imagePullSerial,omitempty"`
}

// UpgradePlanConfiguration holds the options of upgrade plan.
type UpgradePlanConfiguration struct {
	KubernetesVersion         string   `json:"kubernetesVersion,omitempty"`
	AllowExperimentalUpgrades *bool    `json:"allowExperimentalUpgrades,omitempty"`
	AllowRCUpgrades           *bool    `json:"allowRCUpgrades,omitempty"`
	DryRun                    *bool    `json:"dryRun,omitempty"`
	EtcdUpgrade               *bool    `json:"etcdUpgrade,omitempty"`
	IgnorePreflightErrors     []string `json:"ignorePreflightErrors,omitempty"`
	PrintConfig               *bool    `json:"printConfig,omitempty"`
}

// NodeRegistrationOptions says how a node's kubelet registers.
type NodeRegistrationOptions struct {
	Name      string `json:"name,omitempty"`
	CRISocket string `json:"criSocket,omitempty"`
	// Taints is nil for the default and empty for none.
	Taints []corev1.Taint `json:"taints"`
	// KubeletExtraArgs, in a change to a running node, is nil to keep the node's and empty to remove them.
	KubeletExtraArgs      []Arg             `json:"kubeletExtraArgs,omitzero"`
	IgnorePreflightErrors []string          `json:"ignorePreflightErrors,omitempty"`
	ImagePullPolicy       corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial       *bool             `json:"imagePullSerial,omitempty"`
}

// APIEndpoint is where one node's API server listens.
type APIEndpoint struct {
	AdvertiseAddress string `json:"advertiseAddress,omitempty"`
	BindPort         int32  `json:"bindPort,omitempty"`
}

// BootstrapToken describes a token with which nodes join.
type BootstrapToken struct {
	// Token is "id.secret", or empty for one that is still to be generated.
	Token       string           `json:"token,omitempty"`
	Description string           `json:"description,omitempty"`
	TTL         *metav1.Duration `json:"ttl,omitempty"`
	Expires     *metav1.Time     `json:"expires,omitempty"`
	Usages      []string         `json:"usages,omitempty"`
	Groups      []string         `json:"groups,omitempty"`
}

// Patches names the folder of a node's patch files.
type Patches struct {
	Directory string `json:"directory,omitempty"`
}

// Dir is the folder, or "" when there are no patches.
func (p *Patches) Dir() string {
	if p == nil {
		return ""
	}
	return p.Directory
}

// Timeouts bounds each wait. No field is nil once defaults are applied.
type Timeouts struct {
	ControlPlaneComponentHealthCheck *metav1.Duration `json:"controlPlaneComponentHealthCheck,omitempty"`
	KubeletHealthCheck               *metav1.Duration `json:"kubeletHealthCheck,omitempty"`
	KubernetesAPICall                *metav1.Duration `json:"kubernetesAPICall,omitempty"`
	EtcdAPICall                      *metav1.Duration `json:"etcdAPICall,omitempty"`
	TLSBootstrap                     *metav1.Duration `json:"tlsBootstrap,omitempty"`
	Discovery                        *metav1.Duration `json:"discovery,omitempty"`
	UpgradeManifests                 *metav1.Duration `json:"upgradeManifests,omitempty"`
}

// Arg is one flag of a component, named without dashes. A list may repeat a name.
type Arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ArgValue returns the last value given for a flag.
func ArgValue(args []Arg, name string) (value string, found bool) {
	for _, arg := range args {
		if arg.Name == name {
			value, found = arg.Value, true
		}
	}
	return value, found
}

// Settings holds what slipway adds to kubeadm's configuration. kubeadm never reads it.
type Settings struct {
	metav1.TypeMeta `json:",inline"`
	// KubeadmVersion is the kubeadm release to stand in for.
	KubeadmVersion string `json:"kubeadmVersion,omitempty"`
	// ClusterKubeletArgs are kubelet flags for every node.
	ClusterKubeletArgs []Arg `json:"clusterKubeletArgs,omitempty"`
	// LoadBalancerImage is for a cluster whose controlPlaneEndpoint is BalancerEndpoint.
	LoadBalancerImage string `json:"loadBalancerImage,omitempty"`
	// VirtualIP is an address for people and tools outside the cluster, which one ready control plane holds at a time.
	VirtualIP string `json:"virtualIP,omitempty"`
	// ExternalEndpoint is HOST or HOST:PORT of your own name or balancer for them. It goes in the certificates and their kubeconfigs.
	ExternalEndpoint string `json:"externalEndpoint,omitempty"`
	// PodNetwork is none, the default, or flannel.
	PodNetwork PodNetwork `json:"podNetwork,omitempty"`
	// NetworkPolicy has policies enforced beside flannel. Left out, a new hardened cluster gets it where the kernels can.
	NetworkPolicy *bool `json:"networkPolicy,omitempty"`
	// ExtraServiceSubnets are ranges for Services beside networking.serviceSubnet, one in each item. They need Kubernetes 1.33.
	ExtraServiceSubnets []string `json:"extraServiceSubnets,omitempty"`
	// Registries says how containerd reaches each registry, by its host name. _default stands for all others.
	Registries map[string]Registry `json:"registries,omitempty"`
	// Profile is hardened for the next two, an audit log and the CIS benchmark's settings. A setting of your own wins.
	Profile Profile `json:"profile,omitempty"`
	// SecretsEncryption keeps Secrets encrypted in etcd, with a key that slipway makes.
	SecretsEncryption *bool `json:"secretsEncryption,omitempty"`
	// KubeletServingCertificates has the cluster's CA sign them, and the API servers verify them.
	KubeletServingCertificates *bool `json:"kubeletServingCertificates,omitempty"`
	// Backups are taken on a schedule.
	Backups *Backups `json:"backups,omitempty"`
	// RenewCertificates has each control plane renew its certificates when they are due.
	RenewCertificates bool `json:"renewCertificates,omitempty"`
	// MetricsDirectory is the node exporter's folder of text files. Each node keeps its own gauges there.
	MetricsDirectory string `json:"metricsDirectory,omitempty"`
	// Reached is slipway's own note of the stages that the cluster has passed. In a file it has no effect.
	Reached *Reached `json:"reached,omitempty"`
	// Trial is slipway's own note of an upgrade that can still be taken back. In a file it has no effect.
	Trial *Trial `json:"trial,omitempty"`
	// EtcdHosts is slipway's own note of an etcd on hosts of its own. In a file it has no effect.
	EtcdHosts *EtcdHosts `json:"etcdHosts,omitempty"`
	// PodRangeChange is slipway's own note of an unfinished change of the pod ranges. In a file it has no effect.
	PodRangeChange *PodRangeChange `json:"podRangeChange,omitempty"`
}
