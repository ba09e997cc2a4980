package etcd

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/etcd/etcdtest"
	"slipway/internal/render"
)

var peer = etcdtest.PeerURL

func start(t *testing.T, names ...string) (*etcdtest.Cluster, *Client) {
	t.Parallel()
	cluster := etcdtest.New(t, names...)
	return cluster, New([]string{cluster.Endpoint(names[0])}, nil)
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMembers(t *testing.T, cluster *etcdtest.Cluster, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, cluster.List()); diff != "" {
		t.Fatal(diff)
	}
}

func healthOf(t *testing.T, client *Client) Health {
	t.Helper()
	health, err := client.Health(t.Context())
	must(t, err)
	return health
}

func TestLearnerIsAddedOnceAndPromotedWhenCaughtUp(t *testing.T) {
	cluster, client := start(t, "a")
	self := []string{peer("b")}
	for range 2 {
		must(t, client.AddLearner(t.Context(), self, func(Busy) { t.Error("waited for itself") }))
	}
	if err := client.Promote(briefly(t), self); err == nil || !strings.Contains(err.Error(), "has not reached") {
		t.Fatalf("promoting a learner that has not started: %v", err)
	}
	wantMembers(t, cluster, peer("a"), peer("b")+" learner")
	cluster.Start(peer("b"), "b")
	cluster.Lag(2)
	for range 2 {
		must(t, client.Promote(t.Context(), self))
	}
	wantMembers(t, cluster, peer("a"), peer("b"))
}

func TestLearnerThatWentDownGetsNoVote(t *testing.T) {
	cluster, client := start(t, "a")
	cluster.Add(peer("b"), true)
	cluster.Start(peer("b"), "b")
	cluster.Kill("b")
	if err := client.Promote(briefly(t), []string{peer("b")}); err == nil || !strings.Contains(err.Error(), "does not serve clients") {
		t.Fatalf("got %v, want a refusal", err)
	}
	wantMembers(t, cluster, peer("a"), peer("b")+" learner")
}

func TestSecondLearnerWaitsItsTurn(t *testing.T) {
	cluster, client := start(t, "a")
	cluster.Add(peer("b"), true)
	err := client.AddLearner(briefly(t), []string{peer("c")}, func(Busy) {})
	if busy, ok := errors.AsType[Busy](err); !ok || busy.Learner.PeerURLs[0] != peer("b") {
		t.Fatalf("got %v, want the learner ahead", err)
	}
	must(t, client.AddLearner(t.Context(), []string{peer("c")}, func(Busy) {
		cluster.Start(peer("b"), "b")
		must(t, client.Promote(t.Context(), []string{peer("b")}))
	}))
	wantMembers(t, cluster, peer("a"), peer("b"), peer("c")+" learner")
}

func TestDeadMemberIsNamedAndRemoved(t *testing.T) {
	cluster, client := start(t, "a", "b", "c")
	cluster.Kill("c")
	health := healthOf(t, client)
	found := health.Findings("slipway")
	if len(found) != 1 || found[0].Name != "EtcdMemberDown" || !strings.Contains(found[0].Remedy, "`slipway etcd remove-member c`") ||
		!strings.Contains(found[0].Evidence[0], "refused") {
		t.Fatalf("got %+v", found)
	}
	if health.CanRemove(health[1].ID) == nil {
		t.Error("removing b would leave one working member of two")
	}
	for range 2 { // one that is gone is success
		must(t, client.Remove(t.Context(), health[2].Member))
	}
	wantMembers(t, cluster, peer("a"), peer("b"))
}

func TestLeaderHandsOverAndLastMemberStays(t *testing.T) {
	cluster, client := start(t, "a", "b")
	health := healthOf(t, client)
	must(t, client.Remove(t.Context(), health[0].Member))
	cluster.Add(peer("c"), true)
	if err := client.Remove(t.Context(), health[1].Member); !errors.Is(err, ErrLastMember) {
		t.Fatalf("got %v", err)
	}
	wantMembers(t, cluster, peer("b"), peer("c")+" learner")
}

func TestLostQuorumIsReportedAndRefusesRemoval(t *testing.T) {
	cluster, client := start(t, "a", "b")
	cluster.Kill("b")
	health := healthOf(t, client)
	if found := health.Findings("slipway"); len(found) != 1 || found[0].Name != "EtcdQuorum" {
		t.Fatalf("got %+v", found)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*callTimeout) // enough for one whole try, on a busy machine too
	defer cancel()
	if err := client.Remove(ctx, health[1].Member); err == nil || !strings.Contains(err.Error(), "no quorum") {
		t.Fatalf("got %v", err)
	}
	wantMembers(t, cluster, peer("a"), peer("b"))
}

func TestAlarmsAndLearnersAreReported(t *testing.T) {
	cluster, client := start(t, "a")
	cluster.RaiseNoSpace("a")
	cluster.Add(peer("b"), true)
	var got []string
	for _, f := range healthOf(t, client).Findings("slipway") {
		got = append(got, string(f.Severity)+" "+f.Name)
	}
	if want := []string{"warning EtcdLearner", "error EtcdAlarm"}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestClientOutlivesItsFirstEndpoint(t *testing.T) {
	cluster, client := start(t, "a", "b", "c")
	healthOf(t, client)
	cluster.Kill("a")
	if members, err := client.Members(t.Context()); err != nil || len(members) != 3 {
		t.Fatalf("got %v, %v", members, err)
	}
}

func TestRemoveCommandIsSafeToPaste(t *testing.T) {
	for name, want := range map[string]string{"cp-2.example": "cp-2.example", "": "ab", "x; reboot": "ab", "a$(b)c": "ab", "-f": "ab"} {
		if got := RemoveCommand("slipway", Member{ID: 0xab, Name: name}); got != "slipway etcd remove-member "+want {
			t.Errorf("%q gives %q", name, got)
		}
	}
}

func TestLocalOfFollowsTheDataMount(t *testing.T) {
	got := LocalOf(&corev1.Pod{Spec: corev1.PodSpec{
		Containers: []corev1.Container{{
			Command: []string{"etcd", "--name=b", "--data-dir=/data/db/b", "--initial-advertise-peer-urls=https://b:2380",
				"--advertise-client-urls=https://b:2379", "--initial-cluster-state=existing", "--initial-cluster=a=https://a:2380"},
			VolumeMounts: []corev1.VolumeMount{{Name: "other", MountPath: "/dat"}, {Name: "other", MountPath: "/data"}, {Name: "data", MountPath: "/data/db"}},
		}},
		Volumes: []corev1.Volume{
			{Name: "other", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/other"}}},
			{Name: "data", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/ssd"}}},
		},
	}})
	want := Local{Name: "b", PeerURLs: []string{"https://b:2380"}, ClientURLs: []string{"https://b:2379"}, DataDir: "/mnt/ssd/b",
		Joined: []render.EtcdMember{{Name: "a", PeerURL: "https://a:2380"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestOnlyALeaderStepsDown(t *testing.T) {
	_, client := start(t, "a", "b", "c")
	leader := func() string {
		health := healthOf(t, client)
		return health[slices.IndexFunc(health, func(m MemberHealth) bool { return m.Leader })].Name
	}
	first := leader()
	must(t, client.StepDown(t.Context(), []string{peer(first)}))
	second := leader()
	for _, other := range []string{first, "stranger"} {
		must(t, client.StepDown(t.Context(), []string{peer(other)}))
	}
	if second == first || leader() != second {
		t.Errorf("the leaders were %s, %s and %s", first, second, leader())
	}
}
