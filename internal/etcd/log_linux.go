package etcd

import (
	"errors"
	"path/filepath"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// LogIsEmpty reports a member that made its log and ended before its first term. Started again, it takes itself for
// a member of a cluster with no members, and waits for ever. A log that cannot be read is not empty.
func LogIsEmpty(dataDir string) bool {
	state, err := wal.Verify(zap.NewNop(), filepath.Join(dataDir, "member", "wal"), &walpb.Snapshot{})
	return err == nil && state.GetTerm() == 0
}

// ReadLog reads the disk, since a member with no quorum may answer nobody.
func (l Local) ReadLog() (Log, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), l.LogDir())
	if err != nil {
		return Log{}, err
	}
	if len(snapshots) == 0 {
		return Log{}, errors.New("its log has no beginning")
	}
	reader, err := wal.OpenForRead(zap.NewNop(), l.LogDir(), snapshots[len(snapshots)-1])
	if err != nil {
		return Log{}, err
	}
	defer reader.Close()
	header, state, _, err := reader.ReadAll()
	if err != nil {
		return Log{}, err
	}
	var owner pb.Metadata
	if err := proto.Unmarshal(header, &owner); err != nil {
		return Log{}, err
	}
	return Log{Cluster: ID(owner.GetClusterID()), Member: ID(owner.GetNodeID()), Committed: state.GetCommit()}, nil
}
