package move

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/config"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/survey/surveytest"
)

func TestWhatStandsInTheWayOfAMove(t *testing.T) {
	const coming = "198.51.100.11"
	for want, spoil := range map[string]func(p *Planner, h *survey.Host){
		"":                                    func(*Planner, *survey.Host) {},
		"does not have the address " + coming: func(_ *Planner, h *survey.Host) { h.Facts.LacksWanted = true },
		"no longer has":                       func(_ *Planner, h *survey.Host) { h.Facts.Wanted, h.Facts.AddressGone = h.Facts.Address, true },
		"another IP family":                   func(_ *Planner, h *survey.Host) { h.Facts.Wanted = "2001:db8::1" },
		"w1 also has":                         func(p *Planner, _ *survey.Host) { p.Hosts[3].Facts.OwnAddresses = []string{coming} },
		"as node-ip": func(_ *Planner, h *survey.Host) {
			h.KubeletExtraArgs = []config.Arg{{Name: "node-ip", Value: h.Facts.Address}}
		},
		"controlPlaneEndpoint": func(p *Planner, h *survey.Host) {
			p.Cluster.Spec.Cluster.ControlPlaneEndpoint = h.Facts.Address + ":6443"
		},
		"leave hosts out": func(p *Planner, _ *survey.Host) { p.Hosts[3].LeftOut = true },
		"not in the file": func(p *Planner, _ *survey.Host) { p.Hosts = p.Hosts[:3] },
	} {
		p := &Planner{Snapshot: surveytest.Built("c1 c2 c3 w1").Snapshot}
		h := p.Hosts[0]
		h.Facts.Wanted, p.turn = coming, survey.Hosts{h}
		spoil(p, h)
		if err := p.check(nil).Err(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAPodIsReplacedOnlyByOneAtTheNewAddressThatIsAsWell(t *testing.T) {
	const old, now = "192.0.2.10", "198.51.100.10"
	own := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: now}}}}
	pod := func(uid types.UID, address string, ready corev1.ConditionStatus) []corev1.Pod {
		owner := metav1.OwnerReference{Kind: "DaemonSet", UID: "flannel", Controller: new(true)}
		return []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{UID: uid, OwnerReferences: []metav1.OwnerReference{owner}},
			Spec:       corev1.PodSpec{HostNetwork: true},
			Status:     corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: address}}, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
		}}
	}
	worked, failed := pod("a", old, corev1.ConditionTrue), pod("a", old, corev1.ConditionFalse)
	for name, test := range map[string]struct {
		replaced, there []corev1.Pod
		done            bool
	}{
		"the same pod":              {worked, pod("a", now, corev1.ConditionTrue), false},
		"one at the old address":    {worked, pod("b", old, corev1.ConditionTrue), false},
		"one that is not ready":     {worked, pod("b", now, corev1.ConditionFalse), false},
		"one that fails as it did":  {failed, pod("b", now, corev1.ConditionFalse), true},
		"one that is ready and new": {worked, pod("b", now, corev1.ConditionTrue), true},
	} {
		if err := awaited(test.replaced, test.there, own); (err == nil) != test.done {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
