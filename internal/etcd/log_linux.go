package etcd

import (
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
