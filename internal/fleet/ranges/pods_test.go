package ranges

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/ranges"
)

// podsOf has c1, w1 and w2 with the parts 0, 1 and 6 of 10.244.0.0/16.
func podsOf(to string) (*Pods, surveytest.Fleet) {
	f := surveytest.Built("c1 w1 w2")
	for i, part := range []int{0, 1, 6} {
		f.Cluster.Nodes[i].Spec.PodCIDR = fmt.Sprintf("10.244.%d.0/24", part)
	}
	return &Pods{Stage: RemakeNodes, fleet: f.Snapshot, from: ranges.ListOf("10.244.0.0/16"), to: ranges.ListOf(to)}, f
}

func TestWhichRangesTheNodesGet(t *testing.T) {
	for to, want := range map[string]string{
		"10.244.0.0/15":           "map[]",
		"10.244.0.0/21":           "map[]",
		"10.244.0.0/22":           "map[w2:10.244.2.0/24]",
		"172.28.0.0/16":           "map[c1:172.28.0.0/24 w1:172.28.1.0/24 w2:172.28.2.0/24]",
		"10.244.0.0/16,fd00::/56": "map[c1:10.244.0.0/24,fd00::/64 w1:10.244.1.0/24,fd00:0:0:1::/64 w2:10.244.6.0/24,fd00:0:0:2::/64]",
	} {
		p, _ := podsOf(to)
		if found := p.allot(&config.Spec{}); found != nil || fmt.Sprint(p.allotted) != want {
			t.Errorf("%s: got %v, %v", to, p.allotted, found)
		}
	}
}

func TestANodeThatRegistersHalfWayGetsARange(t *testing.T) {
	p, f := podsOf("10.244.0.0/22")
	f.Cluster.Spec.Settings.PodRangeChange = &config.PodRangeChange{From: p.from.String(), To: p.to.String()}
	f.Node("w1").Spec.PodCIDR = ""
	if found := p.allot(&config.Spec{}); found != nil || fmt.Sprint(p.allotted) != "map[w1:10.244.1.0/24 w2:10.244.2.0/24]" {
		t.Errorf("got %v, %v", p.allotted, found)
	}
}

func TestARangeMustHoldTheNewcomersToo(t *testing.T) {
	p, f := podsOf("172.28.0.0/22")
	f.List("w3 w4")
	if found := p.allot(&config.Spec{}); !strings.Contains(found.Error(), "no room for 1 of them") {
		t.Errorf("got %v", found)
	}
}

func TestWhichNodesCannotBeMadeAnew(t *testing.T) {
	for says, edit := range map[string]func(surveytest.Fleet){
		"does not list these nodes: w2":    func(f surveytest.Fleet) { f.Hosts = f.Hosts[:2] },
		"the finalizer karpenter.sh/final": func(f surveytest.Fleet) { f.Cluster.Nodes[1].Finalizers = []string{"karpenter.sh/final"} },
		"that takes every node":            func(f surveytest.Fleet) { f.Host("w1").LeftOut = true },
		"would remove the node w1":         func(f surveytest.Fleet) { f.Host("w1").State = config.Absent },
		"w1 has not finished its join":     func(f surveytest.Fleet) { f.Host("w1").Facts.Joined = false },
	} {
		p, f := podsOf("172.28.0.0/16")
		edit(f)
		if found := append(p.allot(&config.Spec{}), p.checkNodes()...); len(found) != 1 || !strings.Contains(found.Error(), says) {
			t.Errorf("want %q, got %v", says, found)
		}
	}
}

func TestASuccessorKeepsAllButItsRanges(t *testing.T) {
	const overwrite = "flannel.alpha.coreos.com/public-ip-overwrite"
	old := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: "w1", UID: "old", ResourceVersion: "7", Labels: map[string]string{"rack": "r1"},
			Annotations: map[string]string{overwrite: "192.0.2.9", "flannel.alpha.coreos.com/backend-data": "{}"},
		},
		Spec:   corev1.NodeSpec{PodCIDR: "10.244.1.0/24", ProviderID: "metal://w1", Unschedulable: true, Taints: []corev1.Taint{{Key: "gpu"}}},
		Status: corev1.NodeStatus{VolumesAttached: []corev1.AttachedVolume{{Name: "disk"}}},
	}
	next := successor(old, ranges.ListOf("172.28.0.0/24,fd00::/64"))
	registered := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w1"}, Status: old.Status}
	complete(registered, next)
	for _, node := range []*corev1.Node{next, registered} {
		got := fmt.Sprint(node.UID, node.ResourceVersion, node.Labels, node.Annotations, node.Spec.PodCIDR, node.Spec.PodCIDRs,
			node.Spec.ProviderID, node.Spec.Unschedulable, len(node.Spec.Taints), len(node.Status.VolumesAttached))
		want := "map[rack:r1] map[" + overwrite + ":192.0.2.9]172.28.0.0/24[172.28.0.0/24 fd00::/64]metal://w1true 1 1"
		if got != want {
			t.Errorf("got %s", got)
		}
	}
}
