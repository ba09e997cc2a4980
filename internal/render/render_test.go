package render

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/patch"
)

// test/differential compares 1.31 to 1.34 with the released kubeadm. These tests cover what it cannot run.

func newSpec(t *testing.T, version, cluster string, patches ...patch.File) *config.Spec {
	t.Helper()
	file, found := config.Load("c.yaml", []byte("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: "+version+"\n"+cluster))
	must(t, found.Err())
	spec, found := file.InitSpec(config.Facts{
		Program: "slipway", Hostname: "node1", CRISocket: "unix:///run/c.sock", DefaultIPv4: netip.MustParseAddr("192.0.2.10"), Patches: patches,
	})
	must(t, found.Err())
	return spec
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func staticPod(t *testing.T, spec *config.Spec, component string) *corev1.Pod {
	t.Helper()
	pod, err := StaticPod(spec, component)
	must(t, err)
	return pod
}

func TestLaterReleases(t *testing.T) {
	type traits struct{ podInfra, argumentOrder, flexVolume, kubeletBinding, proxyPatch bool }
	for version, want := range map[string]traits{
		"v1.34.3": {podInfra: true, flexVolume: true},
		"v1.34.8": {podInfra: true, argumentOrder: true, flexVolume: true, kubeletBinding: true},
		"v1.35.0": {flexVolume: true},
		"v1.35.1": {argumentOrder: true, flexVolume: true},
		"v1.36.1": {argumentOrder: true, kubeletBinding: true},
		"v1.37.0": {argumentOrder: true, kubeletBinding: true, proxyPatch: true},
	} {
		spec := newSpec(t, version, "apiServer: {extraArgs: [{name: service-account-issuer, value: z}, {name: service-account-issuer, value: a}]}",
			patch.File{Name: "kubeproxydaemonset.yaml", Data: []byte("spec: {minReadySeconds: 5}")})
		lastIssuer, _ := Flag(staticPod(t, spec, layout.APIServer), "service-account-issuer")
		proxy, err := KubeProxy(spec)
		must(t, err)
		got := traits{
			podInfra:       strings.Contains(string(KubeletFlags(spec, false)), "pod-infra"),
			argumentOrder:  lastIssuer == "a",
			flexVolume:     slices.ContainsFunc(staticPod(t, spec, layout.ControllerManager).Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "flexvolume-dir" }),
			kubeletBinding: len(KubeletClientBinding(spec)) == 1,
			proxyPatch:     proxy[len(proxy)-1].(*appsv1.DaemonSet).Spec.MinReadySeconds == 5,
		}
		if got != want {
			t.Errorf("%s: got %+v, want %+v", version, got, want)
		}
		if KubeletInstanceConfig(spec) == nil {
			t.Errorf("%s has no instance config", version)
		}
	}
}

func TestJoiningEtcd(t *testing.T) {
	pod, err := EtcdPod(newSpec(t, "v1.34.3", ""), []EtcdMember{{"first", "https://192.0.2.9:2380"}, {"node1", "https://192.0.2.10:2380"}})
	must(t, err)
	members, _ := Flag(pod, "initial-cluster")
	state, _ := Flag(pod, "initial-cluster-state")
	if members != "first=https://192.0.2.9:2380,node1=https://192.0.2.10:2380" || state != "existing" {
		t.Errorf("got %q in state %q", members, state)
	}
}

func TestHealthURL(t *testing.T) {
	const noProbes = "startupProbe: null, livenessProbe: null, readinessProbe: null"
	for _, test := range []struct{ version, component, cluster, container, want string }{
		{"v1.34.3", layout.APIServer, "", "", "https://192.0.2.10:6443/livez"},
		{"v1.31.4", layout.Etcd, "", "", "http://127.0.0.1:2381/readyz"},
		{"v1.34.3", layout.Scheduler, `scheduler: {extraArgs: [{name: bind-address, value: "::"}, {name: secure-port, value: "99"}]}`, "", "https://127.0.0.1:99/livez"},
		{"v1.34.3", layout.Scheduler, "", "startupProbe: {httpGet: {host: '::1', port: 7}}", "https://[::1]:7/livez"},
		{"v1.34.3", layout.ControllerManager, "", noProbes, "https://127.0.0.1:10257/healthz"},
		{"v1.34.3", layout.Etcd, "", noProbes, "http://127.0.0.1:2381/readyz"},
	} {
		// The sidecar goes first, so the component is found by name.
		spec := newSpec(t, test.version, test.cluster, patch.File{
			Name: test.component + ".yaml", Data: []byte("spec: {containers: [{name: sidecar}, {name: " + test.component + ", " + test.container + "}]}"),
		})
		if got, err := HealthURL(staticPod(t, spec, test.component)); got != test.want {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestSamePod(t *testing.T) {
	spec := newSpec(t, "v1.36.1", "apiServer: {extraArgs: [{name: service-account-issuer, value: z}, {name: service-account-issuer, value: a}]}")
	pod := staticPod(t, spec, layout.APIServer)
	data, err := Manifest(pod)
	must(t, err)
	other, err := ParseManifest(data)
	must(t, err)
	command := other.Spec.Containers[0].Command
	slices.Reverse(other.Spec.Volumes)
	slices.Reverse(command[1:4])
	if !SamePod(pod, other) {
		t.Error("the order of volumes and of different flags must not count")
	}
	slices.Reverse(command[len(command)-2:])
	if SamePod(pod, other) {
		t.Error("the first issuer signs the tokens, so the order of a repeated flag must count")
	}
}

func TestPatchedPodMustStillBeAPod(t *testing.T) {
	for _, data := range []string{"spec: {hostNetwork: perhaps}", "spec: {containers: null}"} {
		_, err := StaticPod(newSpec(t, "v1.34.3", "", patch.File{Name: "/p/etcd.yaml", Data: []byte(data)}), layout.Etcd)
		if err == nil || finding.From(err)[0].SetBy != "/p/etcd.yaml" {
			t.Errorf("%s: got %v", data, err)
		}
	}
}
