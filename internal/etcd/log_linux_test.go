package etcd

import (
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

func TestALogIsEmptyOnlyUntilTheFirstTerm(t *testing.T) {
	dir := t.TempDir()
	if LogIsEmpty(dir) {
		t.Error("a folder without a log has an empty one")
	}
	log, err := wal.Create(zap.NewNop(), filepath.Join(dir, "member", "wal"), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	if !LogIsEmpty(dir) {
		t.Error("a new log is not empty")
	}
	if err := log.Save(&raftpb.HardState{Term: new(uint64(1))}, nil); err != nil || LogIsEmpty(dir) {
		t.Errorf("a log with a term is empty (%v)", err)
	}
}

func TestALogNamesItsClusterAndWhatIsCommitted(t *testing.T) {
	local := Local{DataDir: t.TempDir()}
	if _, err := local.ReadLog(); err == nil {
		t.Error("a folder without a log has one")
	}
	header, err := proto.Marshal(&pb.Metadata{NodeID: new(uint64(1)), ClusterID: new(uint64(77))})
	if err != nil {
		t.Fatal(err)
	}
	log, err := wal.Create(zap.NewNop(), local.LogDir(), header)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	entries := []*raftpb.Entry{{Term: new(uint64(1)), Index: new(uint64(1))}, {Term: new(uint64(1)), Index: new(uint64(2))}}
	if err := log.Save(&raftpb.HardState{Term: new(uint64(1)), Commit: new(uint64(1))}, entries); err != nil {
		t.Fatal(err)
	}
	if got, err := local.ReadLog(); got != (Log{Cluster: 77, Member: 1, Committed: 1}) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}
