package check

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/release"
	"slipway/internal/render"
)

func targetRelease(t *testing.T, version, kubeadm string) release.Release {
	t.Helper()
	target, err := release.For(release.Keys{ControlPlane: version, Kubeadm: kubeadm})
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func TestSkew(t *testing.T) {
	for name, c := range map[string]struct {
		server, kubelet, target, kubeadm string
		allowed                          Allowed
		want                             []string
	}{
		"one minor":            {server: "v1.33.4", kubelet: "v1.31.0", target: "v1.34.3"},
		"the same version":     {server: "v1.34.3", kubelet: "v1.34.3", target: "v1.34.3"},
		"two minors, forced":   {server: "v1.32.3", kubelet: "v1.32.3", target: "v1.34.3", allowed: Allowed{Force: true}, want: []string{"error ... cp1 is at v1.32.3, more than one minor"}},
		"a downgrade":          {server: "v1.34.3", kubelet: "v1.33.4", target: "v1.33.4", want: []string{"warning ... downgrade"}},
		"an old kubelet":       {server: "v1.33.4", kubelet: "v1.30.9", target: "v1.34.3", want: []string{"error ... w1 is at v1.30.9 ... --force"}},
		"old kubelet, forced":  {server: "v1.33.4", kubelet: "v1.30.9", target: "v1.34.3", allowed: Allowed{Force: true}, want: []string{"warning ... three minors"}},
		"a newer kubelet":      {server: "v1.33.4", kubelet: "v1.35.0", target: "v1.34.3", want: []string{"error ... a later minor"}},
		"a candidate":          {server: "v1.33.4", kubelet: "v1.33.4", target: "v1.34.0-rc.1", want: []string{"error ... --allow-release-candidate-upgrades"}},
		"an allowed candidate": {server: "v1.33.4", kubelet: "v1.33.4", target: "v1.34.0-rc.1", allowed: Allowed{Candidates: true}},
		"a beta":               {server: "v1.33.4", kubelet: "v1.33.4", target: "v1.34.0-beta.0", allowed: Allowed{Candidates: true}, want: []string{"error ... --allow-experimental-upgrades"}},
		"ahead of kubeadm":     {server: "v1.33.4", kubelet: "v1.33.4", target: "v1.34.3", kubeadm: "v1.34.1", want: []string{"error ... newer than kubeadm v1.34.1 ... --force"}},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, Skew(map[string]string{"cp1": c.server}, map[string]string{"w1": c.kubelet}, targetRelease(t, c.target, c.kubeadm), c.allowed), c.want...)
		})
	}
}

func TestUpgradeConfigNamesWhatTheTargetLacks(t *testing.T) {
	stored := func(version, cluster string, kubeletArgs ...config.Arg) *config.Spec {
		facts := testFacts()
		facts.KubeletVersion = "v1.33.4"
		spec, found := config.StoredSpec(facts, config.Stored{Cluster: header + "ClusterConfiguration\nkubernetesVersion: " + version + "\n" + cluster},
			config.NodeRegistrationOptions{KubeletExtraArgs: kubeletArgs}, &config.APIEndpoint{AdvertiseAddress: "192.0.2.10", BindPort: 6443})
		if spec == nil {
			t.Fatal(found)
		}
		return spec
	}
	expect(t, UpgradeConfig(stored("v1.34.3", "")))
	expect(t, UpgradeConfig(stored("v1.33.4", "featureGates: {EtcdLearnerMode: true}")), "error ... no feature gate EtcdLearnerMode")
	expect(t, UpgradeConfig(stored("v1.33.4", flagOf("apiServer", "cloud-provider", "external"))), "error ... cloud-provider")
	expect(t, UpgradeConfig(stored("v1.35.0", "", config.Arg{Name: "pod-infra-container-image", Value: "pause"})), "error ... pod-infra-container-image")
	expect(t, UpgradeConfig(stored("v1.36.0", "etcd: {local: {imageTag: 3.5.26-0}}")), "error ... etcd 3.6 or later")
}

func TestRemovedAPIs(t *testing.T) {
	const metrics = `# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="flowcontrol.apiserver.k8s.io",removed_release="1.32",resource="flowschemas",subresource="",version="v1beta3"} 1
apiserver_requested_deprecated_apis{group="networking.k8s.io",removed_release="1.37",resource="ipaddresses",subresource="",version="v1beta1"} 1
`
	expect(t, removedAPIs(targetRelease(t, "v1.32.3", ""), map[string]string{"cp1": metrics, "cp2": metrics, "cp3": ""}),
		"warning LookAhead ... cp3", "warning RemovedAPI ... flowschemas in flowcontrol.apiserver.k8s.io/v1beta3 ... 1.32")
}

func TestBlockingBudgets(t *testing.T) {
	budget := func(name string, expected, healthy, desired int32) policyv1.PodDisruptionBudget {
		return policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "ops", Name: name}, Status: policyv1.PodDisruptionBudgetStatus{
			ExpectedPods: expected, CurrentHealthy: healthy, DesiredHealthy: desired, DisruptionsAllowed: max(0, healthy-desired),
		}}
	}
	expect(t, blockingBudgets([]policyv1.PodDisruptionBudget{budget("roomy", 3, 3, 2), budget("empty", 0, 0, 1), budget("tight", 2, 2, 2), budget("sick", 3, 2, 2)}),
		"warning ... ops/tight ... kubectl -n ops patch poddisruptionbudget tight", "warning ... ops/sick ... mend the pods")
}

func TestNodesThatHoldAnUpgradeBack(t *testing.T) {
	nodes := []corev1.Node{
		{ObjectMeta: metav1.ObjectMeta{Name: "cp1", Labels: map[string]string{render.LabelControlPlane: ""}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "w1"}, Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{ContainerRuntimeVersion: "containerd://1.7.2"}}},
	}
	expect(t, nodeReadiness(nodes), "error ... Ready: cp1 @")
	expect(t, oldRuntimes(nodes, targetRelease(t, "v1.34.3", "")))
	expect(t, oldRuntimes(nodes, targetRelease(t, "v1.35.0", "")), "warning ... runs on w1,")
}
