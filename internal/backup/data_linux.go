package backup

import (
	"errors"
	"fmt"
	"path/filepath"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// build does what `etcdutl snapshot restore --bump-revision N --mark-compacted` does, with the same code.
func (d Data) build(snapshotFile string, bump uint64) (err error) {
	// That code reports some failures by logging them as fatal, which would end the process without a word.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	err = snapshot.NewV3(zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))).Restore(snapshot.RestoreConfig{
		SnapshotPath:        snapshotFile,
		OutputDataDir:       filepath.Dir(d.staged()),
		Name:                d.Member.Name,
		PeerURLs:            d.Member.PeerURLs,
		InitialCluster:      initialCluster(d.Member.Name, d.Member.PeerURLs),
		InitialClusterToken: d.Token,
		RevisionBump:        bump,
		MarkCompacted:       true,
	})
	if err != nil {
		return err
	}
	return dropAlarms(filepath.Join(d.staged(), "snap", "db"))
}

// dropAlarms forgets the alarms of the old members, which would keep the new one from taking writes. It raises its own if it is full.
func dropAlarms(database string) error {
	db, err := bbolt.Open(database, 0o600, &bbolt.Options{NoFreelistSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		name := []byte("alarm")
		if tx.Bucket(name) == nil {
			return nil
		}
		if err := tx.DeleteBucket(name); err != nil {
			return err
		}
		_, err := tx.CreateBucket(name)
		return err
	})
	return errors.Join(err, db.Close())
}
