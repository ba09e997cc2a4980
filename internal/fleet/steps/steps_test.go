package steps

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/fleet/survey/surveytest"
)

func TestAnUnlistedControlPlaneStaysInTheBalancers(t *testing.T) {
	f := surveytest.Built("c1 c2")
	f.Hosts = f.Hosts[:1]
	if got := Backends(f.Snapshot, f.Hosts); !slices.Equal(got, []string{"192.0.2.11:6443", "192.0.2.12:6443"}) {
		t.Error(got)
	}
}

func TestMarksLeaveOthersAlone(t *testing.T) {
	theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"theirs": "x"}}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{theirs, controlPlaneTaint()}}}
	own := func(value string) []corev1.Taint {
		return []corev1.Taint{{Key: "own", Value: value, Effect: corev1.TaintEffectNoExecute}}
	}
	for _, c := range []struct {
		host config.FleetHost
		want string
	}{
		{config.FleetHost{Labels: map[string]string{"a": "1"}}, "a=1 theirs=x node-role.kubernetes.io/control-plane:NoSchedule theirs:NoSchedule"},
		{config.FleetHost{Labels: map[string]string{"b": "2"}, Taints: own("1")}, "b=2 theirs=x own=1:NoExecute theirs:NoSchedule"},
		{config.FleetHost{Taints: own("2")}, "theirs=x own=2:NoExecute theirs:NoSchedule"},
		{config.FleetHost{}, "theirs=x theirs:NoSchedule"},
	} {
		c.host.Role = config.ControlPlaneRole
		setMarks(c.host, node)
		if got := strings.NewReplacer("the label ", "", "the taint ", "").Replace(strings.Join(marksOf(node), " ")); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
