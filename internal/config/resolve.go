package config

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/release"
)

// InitSpec applies the defaults for a cluster's first node and reports every mistake in its values.
// A token that is still to be generated has an empty Token.
//
// The Spec is nil only when the versions are unusable. After any other error it is fit for further checks, and for nothing else.
func (f *File) InitSpec(facts Facts) (*Spec, finding.List) {
	r := newReport(f, InitKind)
	init := f.defaultedInit()
	s := &Spec{
		Program: facts.Program, Layout: facts.Layout, Facts: facts, Source: f,
		Cluster: f.defaultedCluster(), Node: init.NodeRegistration, ControlPlane: true, Endpoint: init.LocalAPIEndpoint,
		Tokens: init.BootstrapTokens, CertificateKey: init.CertificateKey,
		Timeouts: *init.Timeouts, PatchesDir: init.Patches.Dir(), SkipPhases: init.SkipPhases,
		KubeletProvided: f.Kubelet != nil, KubeProxyProvided: f.KubeProxy != nil, Settings: settingsOf(f.Settings),
	}
	s.defaultPodSubnet()
	s.Settings.Trial, s.Settings.EtcdHosts, s.Settings.PodRangeChange = nil, nil, nil
	s.Settings.LoadBalancerImage = cmp.Or(s.Settings.LoadBalancerImage, s.MirroredBalancerImage())
	versioned := s.resolve(r, f.Kubelet, f.KubeProxy)
	_, ownKeys := ArgValue(s.Cluster.APIServer.ExtraArgs, EncryptionFlag)
	s.Settings.Reached = &Reached{KubeletsVerified: true, SecretsEncrypted: s.Settings.EncryptsSecrets() && !ownKeys} // a new cluster needs no stages
	s.addSecurity(f.Kubelet)
	r.security(s)
	s.addUserNames()

	r.node(copyOf(f.Init).NodeRegistration, s.Node)
	r.endpoint("localAPIEndpoint", s.Endpoint, facts)
	r.tokens(s.Tokens)
	r.certificateKey("certificateKey", s.CertificateKey)
	r.timeouts(s.Timeouts)
	r.about(ClusterKind).cluster(s)
	r.about(ClusterKind).networking(s)
	r.addresses(s, "localAPIEndpoint")
	r.about(KubeletKind).kubelet(s, f.Kubelet)
	r.about(KubeProxyKind).kubeProxy(s, f.KubeProxy)
	r.about(SettingsKind).settings(s.Settings)
	r.userAddresses(s)
	if !versioned {
		return nil, r.findings()
	}
	r.about(ClusterKind).forRelease(s)
	r.extraServiceRanges(s)
	if s.Cluster.ControlPlaneEndpoint != "" {
		// It is stored with its port, since other control planes may bind another.
		s.Cluster.ControlPlaneEndpoint = strings.TrimPrefix(s.ControlPlaneURL(), "https://")
	}
	return s, r.findings()
}

// JoinConfig applies the defaults of a join and reports every mistake that shows before discovery.
func (f *File) JoinConfig(facts Facts) (JoinConfiguration, finding.List) {
	r := newReport(f, JoinKind)
	c := f.defaultedJoin(facts.Layout)
	c.NodeRegistration.setHostDefaults(facts)
	r.node(copyOf(f.Join).NodeRegistration, c.NodeRegistration)
	r.discovery(c.Discovery)
	r.caCertPath(c.CACertPath)
	r.timeouts(*c.Timeouts)
	if c.ControlPlane != nil {
		c.ControlPlane.LocalAPIEndpoint.setHostDefaults(facts, nil)
		r.endpoint("controlPlane.localAPIEndpoint", c.ControlPlane.LocalAPIEndpoint, facts)
		r.certificateKey("controlPlane.certificateKey", c.ControlPlane.CertificateKey)
	}
	r.about(SettingsKind).settings(settingsOf(f.Settings))
	r.ignoredByJoin()
	return c, r.findings()
}

// JoinSpec puts a joining node together with its cluster's stored config. It reports only what JoinConfig could not see.
// Settings in the file win over the cluster's, field by field.
func (f *File) JoinSpec(facts Facts, stored Stored) (*Spec, finding.List) {
	c := f.defaultedJoin(facts.Layout)
	s := &Spec{
		Program: facts.Program, Layout: facts.Layout, Facts: facts, Source: f.only(JoinKind, SettingsKind),
		Node: c.NodeRegistration, Timeouts: *c.Timeouts, PatchesDir: c.Patches.Dir(), SkipPhases: c.SkipPhases,
	}
	if c.ControlPlane != nil {
		s.ControlPlane, s.Endpoint, s.CertificateKey = true, c.ControlPlane.LocalAPIEndpoint, c.ControlPlane.CertificateKey
	}
	cluster, findings := stored.load()
	if findings.Err() != nil {
		return nil, findings
	}
	s.Cluster, s.Settings = cluster.defaultedCluster(), settingsOf(cluster.Settings)
	// The pin describes the cluster as it was made; kubeadm may have upgraded it since.
	pinned, err := release.For(release.Keys{Kubeadm: s.Settings.KubeadmVersion, ControlPlane: s.Cluster.KubernetesVersion})
	if facts.KubeadmVersion != "" || err != nil || pinned.ControlPlaneNewerThanKubeadm() {
		s.Settings.KubeadmVersion = ""
	}
	if trial := s.Settings.Trial; trial != nil && release.MinorsBetween(s.Cluster.KubernetesVersion, trial.KubernetesVersion) != 1 {
		s.Settings.Trial = nil // the cluster's version has moved on
	}
	if own := f.Settings; own != nil {
		s.Settings.KubeadmVersion = cmp.Or(own.KubeadmVersion, s.Settings.KubeadmVersion)
		s.Settings.LoadBalancerImage = cmp.Or(own.LoadBalancerImage, s.Settings.LoadBalancerImage)
		if own.Registries != nil {
			s.Settings.Registries = own.Registries
		}
		if own.ClusterKubeletArgs != nil {
			s.Settings.ClusterKubeletArgs = slices.Clone(own.ClusterKubeletArgs)
		}
	}
	r := newReport(s.Source, JoinKind)
	if !s.resolve(r, cluster.Kubelet, cluster.KubeProxy) {
		return nil, r.findings()
	}
	r.addresses(s, "controlPlane.localAPIEndpoint")
	r.userAddressesOfJoin(f.Settings, s.Settings)
	return s, r.findings()
}

// StoredSpec resolves a node that is already in a cluster. endpoint is nil on a worker.
// What the node runs with is not judged again, so there are findings only when the Spec is nil.
func StoredSpec(facts Facts, stored Stored, node NodeRegistrationOptions, endpoint *APIEndpoint) (*Spec, finding.List) {
	f := &File{Join: &JoinConfiguration{NodeRegistration: node}}
	if endpoint != nil {
		f.Join.ControlPlane = &JoinControlPlane{LocalAPIEndpoint: *endpoint}
	}
	s, findings := f.JoinSpec(facts, stored)
	if s == nil {
		return nil, findings
	}
	return s, nil
}

// ResetConfig applies the defaults of a reset and reports every mistake.
func (f *File) ResetConfig(facts Facts) (ResetConfiguration, finding.List) {
	r := newReport(f, ResetKind)
	c := f.defaultedReset(facts.Layout)
	c.CRISocket = cmp.Or(c.CRISocket, facts.criSocket())
	r.criSocket("criSocket", copyOf(f.Reset).CRISocket)
	r.absolute("certificatesDir", c.CertificatesDir)
	for i, flag := range c.UnmountFlags {
		oneOf(r, item("unmountFlags", i), flag, "MNT_FORCE", "MNT_DETACH", "MNT_EXPIRE", "UMOUNT_NOFOLLOW")
	}
	r.timeouts(*c.Timeouts)
	return c, r.findings()
}

// UpgradeConfig applies the defaults of an upgrade and reports every mistake.
func (f *File) UpgradeConfig() (UpgradeConfiguration, finding.List) {
	r := newReport(f, UpgradeKind)
	c := f.defaultedUpgrade()
	r.versionOrLabel("apply.kubernetesVersion", c.Apply.KubernetesVersion)
	r.versionOrLabel("diff.kubernetesVersion", c.Diff.KubernetesVersion)
	r.versionOrLabel("plan.kubernetesVersion", c.Plan.KubernetesVersion)
	r.pullPolicy("apply.imagePullPolicy", c.Apply.ImagePullPolicy)
	r.pullPolicy("node.imagePullPolicy", c.Node.ImagePullPolicy)
	r.timeouts(*c.Timeouts)
	return c, r.findings()
}

func settingsOf(given *Settings) Settings {
	s := copyOf(given)
	s.TypeMeta = metav1.TypeMeta{APIVersion: SettingsAPIVersion, Kind: SettingsKind}
	return s
}

// only returns the file without the places of other kinds, for a command that does not use them.
func (f *File) only(kinds ...string) *File {
	result := *f
	result.sources = map[string]*source{}
	for _, kind := range kinds {
		result.sources[kind] = f.sources[kind]
	}
	return &result
}

func (s Stored) load() (*File, finding.List) {
	text := strings.Join([]string{s.Cluster, s.Kubelet, s.KubeProxy, s.Settings}, "\n---\n")
	f, findings := load("the cluster's stored configuration", []byte(text), true)
	// A repeated key was left by someone's edit, and kubeadm reads past it too.
	findings = slices.DeleteFunc(findings, func(f finding.Finding) bool { return f.Name == UnknownKey })
	for i := range findings {
		findings[i].SetBy = ""
		findings[i].Remedy = "correct the ConfigMap in kube-system (kubeadm-config, kubelet-config or kube-proxy): " + findings[i].Remedy
	}
	if f.Cluster == nil && findings.Err() == nil {
		findings = append(findings, finding.Errorf(Invalid, "the kubeadm-config ConfigMap has no ClusterConfiguration").
			Next("run `init phase upload-config kubeadm --config FILE` on a control-plane node"))
	}
	return f, findings
}

// resolve applies the defaults that depend on the host and on the release. It reports whether the versions
// were usable; when they were not it goes on with the reference release, so that other mistakes still show.
func (s *Spec) resolve(r report, kubelet, kubeProxy Document) bool {
	s.Node.setHostDefaults(s.Facts)
	if s.ControlPlane {
		s.Endpoint.setHostDefaults(s.Facts, s.ServiceRanges())
	}
	var ok bool
	if s.Release, ok = s.findRelease(r.about(ClusterKind)); !ok {
		s.Release, _ = release.For(release.Keys{}) // the reference release always resolves
	}
	s.Cluster.KubernetesVersion = s.Release.Kubernetes()
	if external := s.Cluster.Etcd.External; external != nil && external.HTTPEndpoints == nil && s.Release.EtcdHTTPEndpoints() {
		defaulted := *external
		defaulted.HTTPEndpoints = external.Endpoints
		s.Cluster.Etcd.External = &defaulted
	}
	s.ExtendNoProxy(s.ExtraServiceRanges())
	s.Kubelet, s.KubeProxy = s.defaultedKubelet(kubelet), s.defaultedKubeProxy(kubeProxy)
	return ok
}

func (s *Spec) findRelease(r report) (release.Release, bool) {
	const path = "kubernetesVersion"
	keys := release.Keys{Kubeadm: cmp.Or(s.Settings.KubeadmVersion, s.Facts.KubeadmVersion)}
	keys.Kubelet, _ = release.Normalize(s.Facts.KubeletVersion) // preflight reports a kubelet that gives no version
	if local := s.Cluster.Etcd.Local; local != nil {
		keys.Etcd = local.ImageTag
	}
	if _, err := s.Facts.StandIn(); err != nil {
		*r.list = append(*r.list, finding.From(err)...)
		return release.Release{}, false
	}
	if _, err := release.For(release.Keys{Kubeadm: keys.Kubeadm}); err != nil {
		return release.Release{}, false // reported with the Settings document
	}
	switch target := s.Cluster.KubernetesVersion; {
	case r.file.unreadable(ClusterKind, path) || !r.versionOrLabel(path, target):
		return release.Release{}, false
	case !release.IsLabel(target):
		keys.ControlPlane, _ = release.Normalize(target)
	case s.Facts.Offline:
		keys.ControlPlane = release.LabelMinor(target)
	default:
		r.fail(path, is(target, "a label that was not looked up"), "name a version such as "+release.Reference)
		return release.Release{}, false
	}
	found, err := release.For(keys)
	if err == nil && keys.Etcd == "" { // a bundle's etcd may be of another minor, with other flags
		tags, _ := found.Tags(s.Facts.BundledTags)
		keys.Etcd = tags.Etcd
		found, err = release.For(keys)
	}
	switch {
	case err != nil && keys.ControlPlane == "":
		r.fail(path, "is not set, and the kubelet's "+err.Error(), "install a newer kubelet, or set the version")
	case err != nil:
		r.fail(path, "cannot be used: "+err.Error(), "choose a supported version")
	}
	return found, err == nil
}

// StandIn is the kubeadm release to stand in for when no config names a version.
// A kubelet that is missing or too old leaves the reference release.
func (facts Facts) StandIn() (release.Release, error) {
	if found, err := release.For(release.Keys{Kubeadm: facts.KubeadmVersion, Kubelet: facts.KubeletVersion}); err == nil {
		return found, nil
	}
	found, err := release.For(release.Keys{Kubeadm: facts.KubeadmVersion})
	if err != nil {
		return found, finding.Errorf(Invalid, "%s cannot be used: %v", KubeadmVersionEnv, err).Next("correct it or unset it")
	}
	return found, nil
}
