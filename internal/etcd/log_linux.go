package etcd

import (
	"cmp"
	"errors"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
)

// LogIsEmpty reports a member that made its log and ended before its first term. Started again, it takes itself for
// a member of a cluster with no members, and waits for ever. A log that cannot be read is not empty.
func LogIsEmpty(dataDir string) bool {
	state, err := wal.Verify(zap.NewNop(), filepath.Join(dataDir, "member", "wal"), &walpb.Snapshot{})
	return err == nil && state.GetTerm() == 0
}

// Committed is how far a member knows the log to be committed. It reads the disk, since a member with no quorum may answer nobody.
func (l Local) Committed() (uint64, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), l.LogDir())
	if err != nil || len(snapshots) == 0 {
		return 0, cmp.Or(err, errors.New("its log has no beginning"))
	}
	state, err := wal.Verify(zap.NewNop(), l.LogDir(), snapshots[len(snapshots)-1])
	return state.GetCommit(), err
}
