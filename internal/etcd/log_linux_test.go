package etcd

import (
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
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
