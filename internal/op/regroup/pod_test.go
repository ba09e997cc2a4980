package regroup

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/etcd/detour"
	"slipway/internal/render"
)

func memberAt(listens, advertises string, more ...string) *corev1.Pod {
	command := []string{
		"etcd", "--name=cp1", "--listen-peer-urls=https://" + listens + ":2380", "--initial-advertise-peer-urls=https://" + advertises + ":2380",
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "etcd"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "etcd", Command: append(command, more...)}}},
	}
}

func TestOnlyTheHostsOwnAddressMoves(t *testing.T) {
	move := Move{From: "192.0.2.1", To: "192.0.2.2"}
	hostHas := func(address string) bool { return address == move.To || address == "198.51.100.1" }
	for name, c := range map[string]struct{ listens, advertises, want string }{
		"the node's address":                  {move.From, move.From, move.To},
		"one that an earlier run gave it":     {"192.0.2.3", "192.0.2.3", move.To},
		"a network for etcd alone":            {"198.51.100.1", "198.51.100.1", "198.51.100.1"},
		"an address behind NAT":               {"0.0.0.0", "203.0.113.1", "203.0.113.1"},
		"a name, which follows the host here": {"0.0.0.0", "cp1.example.com", "cp1.example.com"},
	} {
		moved := move.of(memberAt(c.listens, c.advertises), nil, hostHas)
		if got := render.FlagValue(moved, "initial-advertise-peer-urls"); got != "https://"+c.want+":2380" {
			t.Errorf("%s becomes %s, want %s", name, got, c.want)
		}
	}
}

func TestTheClusterThatAMemberJoinedFollowsASwap(t *testing.T) {
	pod := memberAt("192.0.2.1", "192.0.2.1", "--initial-cluster-state=existing",
		"--initial-cluster=away=https://192.0.2.3:2380,cp2=https://192.0.2.2:2380,cp1=https://192.0.2.1:2380")
	places := detour.Places{{Name: "cp2", PeerURLs: []string{"https://192.0.2.1:2380"}}}
	moved := Move{From: "192.0.2.1", To: "192.0.2.2"}.of(pod, places, func(string) bool { return false })
	const want = "away=https://192.0.2.3:2380,cp2=https://192.0.2.1:2380,cp1=https://192.0.2.2:2380"
	if got := render.FlagValue(moved, "initial-cluster"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheOperatorsOwnProxyOutlastsTheDetour(t *testing.T) {
	pod := memberAt("192.0.2.1", "192.0.2.1")
	own := []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: "http://proxy.example.com"}, {Name: "NO_PROXY", Value: "192.0.2.0/24"}}
	pod.Spec.Containers[0].Env = own
	if got := withoutProxy(behindProxy(pod, "http://127.0.0.1:1")).Spec.Containers[0].Env; !slices.Equal(got, own) {
		t.Errorf("got %v, want %v", got, own)
	}
}
