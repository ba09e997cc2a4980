package member

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/etcd/etcdtest"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// A founder's manifest, with a name, an image and a flag that its Spec does not give.
func TestAReturningMemberKeepsItsManifest(t *testing.T) {
	b := newEtcdBench(t, "cp1")
	own, err := render.EtcdPod(b.spec, nil)
	b.must(err)
	own.Spec.Containers[0].Image = "example.com/etcd:3.6.99"
	setFlag(own, "name", "etcd-two")
	setFlag(own, "heartbeat-interval", "250")
	file, err := staticpod.File(b.spec.Layout, own)
	b.must(err)
	b.must(atomicfile.Write(file.Path, file.Content, 0o600))
	_, err = b.run(func(_ context.Context, v plan.View, spec *config.Spec, _ *kube.Client) ([]plan.Change, error) {
		return staticpod.PlanHold(v, spec.Layout, layout.Etcd)
	})
	b.must(err)
	step := func(planner func(*Joiner, context.Context) ([]plan.Change, error)) int {
		changes, err := b.run(func(ctx context.Context, v plan.View, spec *config.Spec, _ *kube.Client) ([]plan.Change, error) {
			joiner, err := Returning(v, spec, etcd.New([]string{b.Endpoint("cp1")}, nil))
			b.must(err)
			return planner(joiner, ctx)
		})
		b.must(err)
		return changes
	}

	step((*Joiner).Plan)
	step((*Joiner).PlanDrop)
	b.want("members", b.List(), etcdtest.PeerURL("cp1"))
	if !staticpod.Held(node.Manifest(plan.Disk(), b.spec.Layout, layout.Etcd)) {
		t.Fatal("a dropped learner's manifest is not held")
	}

	step((*Joiner).Plan)
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), joinerPeerURL+" learner")
	b.want("--initial-cluster", b.initialCluster(), "cp1", "etcd-two")
	joined := node.Manifest(plan.Disk(), b.spec.Layout, layout.Etcd)
	others := slices.DeleteFunc(render.Flags(own), func(flag config.Arg) bool { return flag.Name == "initial-cluster" })
	for _, flag := range others {
		b.want("--"+flag.Name, render.FlagValues(joined, flag.Name), flag.Value)
	}
	if staticpod.Held(joined) || render.ImageTag(joined) != "3.6.99" {
		t.Errorf("it runs %s, and selects %v", render.ImageTag(joined), joined.Spec.NodeSelector)
	}

	b.must(atomicfile.Write(b.wal("member"), []byte("data"), 0o600))
	b.Start(joinerPeerURL, "etcd-two")
	if changes := step((*Joiner).Plan); changes != 0 {
		t.Errorf("running again made %d changes", changes)
	}

	// The cluster lists a voter whose data this node has deleted, as when the old quorum comes back after it has left.
	client := etcd.New([]string{b.Endpoint("cp1")}, nil)
	b.must(client.Promote(t.Context(), []string{joinerPeerURL}))
	stillVotes := func() bool {
		joiner, err := Returning(plan.Disk(), b.spec, client)
		b.must(err)
		votes, err := joiner.StillVotes(t.Context())
		b.must(err)
		return votes
	}
	withData := stillVotes()
	b.must(DeleteData(etcd.LocalOf(joined)))
	if !withData || stillVotes() {
		t.Error("a member votes exactly while it has its data")
	}
	step((*Joiner).Plan)
	b.want("members", b.List(), etcdtest.PeerURL("cp1"), joinerPeerURL+" learner")
}

func TestOnlyAMembersOwnDataIsDeleted(t *testing.T) {
	dir := t.TempDir()
	local := etcd.Local{DataDir: filepath.Join(dir, "data"), WALDir: filepath.Join(dir, "log")}
	stays := map[string]bool{
		"data/member/snap/db": false, "data/member.deleting/snap/db": false, "log/0.wal": false,
		"data/member.before-1/snap/db": true, "log/wal.before-1/0.wal": true,
	}
	for name := range stays {
		if err := atomicfile.Write(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 {
		if err := DeleteData(local); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range stays {
		if host.Exists(filepath.Join(dir, name)) != want {
			t.Errorf("%s: want it there: %t", name, want)
		}
	}
	if left, _ := os.ReadDir(local.DataDir); len(left) != 1 {
		t.Errorf("the data folder has %v", left)
	}
}
