package backup

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/render"
)

func renderedAt(t *testing.T, place Place, component string) *corev1.Pod {
	// The issuer is another service, which stays at the old address.
	stored := config.Stored{Cluster: `{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v1.34.3,
		apiServer: {extraArgs: [{name: oidc-issuer-url, value: "https://192.0.2.1:5556"}]}}`}
	spec, findings := config.StoredSpec(config.Facts{DefaultIPv4: netip.MustParseAddr("192.0.2.99")}, stored,
		config.NodeRegistrationOptions{Name: place.Name}, &config.APIEndpoint{AdvertiseAddress: place.Address, BindPort: 6443})
	ok(t, findings.Err())
	pod, err := render.StaticPod(spec, component)
	ok(t, err)
	return pod
}

func TestAMovedPodIsTheOneRenderedThere(t *testing.T) {
	for _, move := range []Move{
		{Place{"cp1", "192.0.2.1"}, Place{"cp1", "192.0.2.1"}},
		{Place{"cp1", "192.0.2.1"}, Place{"spare", "192.0.2.10"}},
		{Place{"cp1", "2001:db8::1"}, Place{"cp10", "2001:db8::10"}},
	} {
		for _, component := range []string{layout.Etcd, layout.APIServer, layout.ControllerManager, layout.Scheduler} {
			if diff := cmp.Diff(renderedAt(t, move.To, component), move.Pod(renderedAt(t, move.From, component), true)); diff != "" {
				t.Errorf("%s, %v: %s", component, move, diff)
			}
		}
	}
}

func TestMoveLeavesWhatIsNotTheNodes(t *testing.T) {
	move := Move{Place{"cp1", "192.0.2.1"}, Place{"spare", "192.0.2.5"}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Args: []string{"--etcd-servers=https://192.0.2.1:2379", "--bind-address", "192.0.2.1", "--advertise-address=192.0.2.10"},
	}}}}
	want := []string{"--etcd-servers=https://192.0.2.1:2379", "--bind-address", "192.0.2.5", "--advertise-address=192.0.2.10"}
	if diff := cmp.Diff(want, move.Pod(pod, false).Spec.Containers[0].Args); diff != "" {
		t.Error(diff)
	}
	args := move.KubeletArgs([]config.Arg{{Name: "node-ip", Value: "192.0.2.1,2001:db8::1"}, {Name: "provider-id", Value: "old"}, {Name: "v", Value: "2"}})
	if diff := cmp.Diff([]config.Arg{{Name: "node-ip", Value: "192.0.2.5,2001:db8::1"}, {Name: "v", Value: "2"}}, args); diff != "" {
		t.Error(diff)
	}
	doc := move.KubeletConfig(config.Document{"address": "192.0.2.1", "providerID": "old", "clusterDomain": "k"})
	if diff := cmp.Diff(config.Document{"address": "192.0.2.5", "clusterDomain": "k"}, doc); diff != "" {
		t.Error(diff)
	}
}
