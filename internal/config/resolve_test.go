package config

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/layout"
)

func hostFacts() Facts {
	return Facts{
		Hostname: "Host-1", CRISocket: "unix:///run/crio/crio.sock", KubeletVersion: "v1.33.4",
		DefaultIPv4: netip.MustParseAddr("192.0.2.10"), DefaultIPv6: netip.MustParseAddr("2001:db8::10"),
	}
}

func mustSpec(t *testing.T, text string) *Spec {
	t.Helper()
	spec, findings := mustLoad(t, text).InitSpec(hostFacts())
	if len(findings) > 0 {
		t.Fatal(findings)
	}
	return spec
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDefaultsComeFromTheHost(t *testing.T) {
	s := mustSpec(t, initHead)
	same(t, []string{s.Node.Name, s.Node.CRISocket, s.Cluster.KubernetesVersion, s.ControlPlaneURL(), s.DNSIP().String(), s.Node.Taints[0].Key},
		[]string{"host-1", "unix:///run/crio/crio.sock", "v1.33.4", "https://192.0.2.10:6443", "10.96.0.10", ControlPlaneTaint})
	same(t, s.Source.Init, &InitConfiguration{TypeMeta: typeMeta(InitKind)})

	s = mustSpec(t, initHead+"nodeRegistration: {taints: []}\nlocalAPIEndpoint: {bindPort: 443}\n---\n"+
		clusterHead+"controlPlaneEndpoint: api\nnetworking: {serviceSubnet: \"fd00::/112\"}\n")
	same(t, []string{s.LocalAPIURL(), s.ControlPlaneURL(), s.APIServiceIP().String(), s.KubeProxy.String("bindAddress")},
		[]string{"https://[2001:db8::10]:443", "https://api:443", "fd00::1", "::"})
	same(t, len(s.Node.Taints), 0)
	same(t, s.Cluster.ControlPlaneEndpoint, "api:443")

	if _, findings := new(File).InitSpec(Facts{Hostname: "a"}); len(findings) != 1 || findings[0].Name != NoAddress {
		t.Errorf("with no route: %v", findings)
	}
}

func TestTheUsersKubeletSettingsWinOverDefaults(t *testing.T) {
	s := mustSpec(t, kubeletHead+"cgroupDriver: cgroupfs\nclusterDomain: \"\"\nresolvConf: \"\"\nsyncFrequency: 90s\nauthentication: {webhook: {cacheTTL: 1m}}\n")
	webhook, _ := s.Kubelet.Bool("authentication", "webhook", "enabled")
	resolver, _ := s.Kubelet.Get("resolvConf")
	same(t, []any{s.Kubelet.String("cgroupDriver"), s.Kubelet.String("clusterDomain"), resolver, s.Kubelet.String("syncFrequency"), webhook, s.KubeletProvided},
		[]any{"cgroupfs", "cluster.local", "", "1m30s", true, true})
}

func TestV1beta3IsConverted(t *testing.T) {
	s := mustSpec(t, oldCluster+"apiServer:\n  timeoutForControlPlane: 6m\n  extraArgs: {v: \"2\", event-ttl: 2h, runtime-config: }\n")
	same(t, s.Cluster.APIServer.ExtraArgs, []Arg{{"event-ttl", "2h"}, {"runtime-config", ""}, {"v", "2"}})
	same(t, s.Timeouts.ControlPlaneComponentHealthCheck.Duration, 6*time.Minute)
	same(t, strings.Contains(string(s.StoredCluster()), "apiVersion: "+V1beta4), true)

	join, _ := mustLoad(t, strings.Replace(joinHead, "v1beta4", "v1beta3", 1)+"discovery: {timeout: 7m}\n").JoinConfig(hostFacts())
	same(t, []time.Duration{join.Timeouts.Discovery.Duration, join.Timeouts.TLSBootstrap.Duration}, []time.Duration{7 * time.Minute, 5 * time.Minute})
}

func TestImages(t *testing.T) {
	s := mustSpec(t, clusterHead+"kubernetesVersion: 1.34.3+build\nimageRepository: a.example/k8s\nproxy: {disabled: true}\n"+
		"etcd: {local: {imageRepository: b.example, imageTag: 3.5.9-0}}\n")
	same(t, s.Images()[2:], []string{"a.example/k8s/kube-scheduler:v1.34.3_build", "a.example/k8s/coredns:v1.12.1", "a.example/k8s/pause:3.10.1", "b.example/etcd:3.5.9-0"})
	same(t, s.Release.EtcdExperimentalFlags(), true)
}

func TestJoinSpecTakesTheClustersConfig(t *testing.T) {
	const settings = "apiVersion: slipway/v1alpha1\nkind: Settings\n"
	stored := Stored{
		Cluster:  string(mustSpec(t, clusterHead+"kubernetesVersion: v1.34.3\n").StoredCluster()) + "fromTheFuture: 1\n",
		Kubelet:  kubeletHead + "maxPods: 50\nfromTheFuture: {a: 1}\n",
		Settings: settings + "kubeadmVersion: v1.33.4\nclusterKubeletArgs: [{name: v, value: \"2\"}]\n",
	}
	facts := hostFacts()
	facts.Layout = layout.Layout{Drive: "C:"}
	s, findings := mustLoad(t, joinHead+"---\n"+kubeletHead+"maxPods: 1\n").JoinSpec(facts, stored)
	if len(findings) > 0 {
		t.Fatal(findings)
	}
	pods, _ := s.Kubelet.Int("maxPods")
	future, _ := s.Kubelet.Int("fromTheFuture", "a")
	// The stored kubeadm release is older than the cluster, so it no longer counts.
	same(t, []any{pods, future, s.Release.Kubeadm(), s.Release.Kubelet(), s.ControlPlane, s.Node.Taints == nil, s.Place(KubeletKind, "maxPods"), s.Settings.ClusterKubeletArgs},
		[]any{int64(50), int64(1), "v1.34.3", "v1.33.4", false, true, "", []Arg{{"v", "2"}}})

	s, _ = mustLoad(t, joinHead+"---\n"+settings+"clusterKubeletArgs: []\n").JoinSpec(facts, stored)
	same(t, len(s.Settings.ClusterKubeletArgs), 0)

	_, findings = mustLoad(t, joinHead+"controlPlane: {localAPIEndpoint: {advertiseAddress: \"2001:db8::1\"}}\n").JoinSpec(facts, stored)
	if findings.Err() == nil || !strings.Contains(findings.Error(), "starts with an IPv4 range") {
		t.Errorf("with the wrong family: %v", findings)
	}
	if s, findings := new(File).JoinSpec(facts, Stored{Kubelet: stored.Kubelet}); s != nil || !strings.Contains(findings.Error(), "kubeadm-config") {
		t.Errorf("with no ClusterConfiguration: %v", findings)
	}
}

func TestFindingsThatDependOnTheRelease(t *testing.T) {
	for _, c := range [][2]string{
		{clusterHead + "kubernetesVersion: v1.30.9", "too old"},
		{clusterHead + "kubernetesVersion: v1.34", "not a version"},
		{clusterHead + "kubernetesVersion: stable-1", "not looked up"},
		{clusterHead + "kubernetesVersion: v1.31.4\nfeatureGates: {NodeLocalCRISocket: true}", "not a gate in kubeadm 1.31"},
		{clusterHead + "kubernetesVersion: v1.36.0\netcd: {local: {imageTag: 3.5.9-0}}", "needs etcd 3.6"},
		{clusterHead + "kubernetesVersion: v1.34.3\netcd: {external: {endpoints: [\"http://a\"], httpEndpoints: [\"http://b\"]}}", "not a key in kubeadm 1.34"},
		{oldCluster + "kubernetesVersion: v1.37.0", "no longer reads"},
		{clusterHead + "kubernetesVersion: v1.32.3\n---\napiVersion: slipway/v1alpha1\nkind: Settings\nkubeadmVersion: v1.34.3", "more than one minor behind"},
	} {
		_, findings := mustLoad(t, c[0]).InitSpec(hostFacts())
		if len(findings) != 1 || !strings.Contains(findings[0].Summary, c[1]) || !slices.Contains(strings.Split(findings[0].SetBy, ":"), "c.yaml") {
			t.Errorf("%q: want %q, got %#v", c[0], c[1], findings)
		}
	}
}

func TestPodsAreNamedAsTheKubeletNamesThem(t *testing.T) {
	spec := Spec{Node: NodeRegistrationOptions{Name: "cp1"}}
	if got := spec.PodName("etcd"); got != "etcd-cp1" {
		t.Errorf("got %s", got)
	}
	spec.Node.KubeletExtraArgs = []Arg{{Name: "hostname-override", Value: "Other"}}
	if got := spec.PodName("etcd"); got != "etcd-other" {
		t.Errorf("with an override, got %s", got)
	}
}
