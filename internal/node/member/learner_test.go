package member

import (
	"testing"

	"slipway/internal/etcd/etcdtest"
)

func TestOnlyALearnerThatHasItsSnapshotCountsAsStalled(t *testing.T) {
	const (
		receiving = `{"level":"info","msg":"receiving database snapshot"}`
		applied   = `{"level":"info","msg":"applied snapshot"}`
		published = `{"level":"info","msg":"published local member to cluster through raft"}`
	)
	for _, c := range []struct {
		log  []string
		want bool
	}{
		{nil, false},
		{[]string{receiving}, false},
		{[]string{receiving, applied}, true},
		{[]string{receiving, applied, published}, false},
	} {
		if got := missedAnnouncement(c.log); got != c.want {
			t.Errorf("%v: got %v, want %v", c.log, got, c.want)
		}
	}
}

func TestLearnerIsNotRestartedWithoutProofOfAStall(t *testing.T) {
	b := newEtcdBench(t, "cp1")
	b.spec.Node.CRISocket = "unix://" + t.TempDir() + "/none.sock"
	b.join()
	for _, next := range []func(){func() {}, b.boot, func() { b.Kill("cp2") }} {
		next()
		changes, err := b.run(PlanStalledLearner)
		b.must(err)
		if changes != 0 {
			t.Fatalf("with members %v, made %d changes", b.List(), changes)
		}
	}
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), joinerPeerURL+" learner")
}
