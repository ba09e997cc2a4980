package backup

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"slipway/internal/etcd"
)

// stoppedMember makes a data folder with etcd's own storage code. It has one key, which was written twice.
func stoppedMember(t *testing.T) (dir, database string) {
	dir = t.TempDir()
	database = filepath.Join(dir, "member", "snap", "db")
	ok(t, os.MkdirAll(filepath.Dir(database), 0o700))
	storage := backend.NewDefaultBackend(zap.NewNop(), database)
	schema.NewMembershipBackend(zap.NewNop(), storage).MustCreateBackendBuckets()
	store := mvcc.NewStore(zap.NewNop(), storage, &lease.FakeLessor{}, mvcc.StoreConfig{})
	store.Put([]byte("/registry/a"), []byte("first"), lease.NoLease)
	store.Put([]byte("/registry/a"), []byte("last"), lease.NoLease)
	ok(t, store.Close())
	ok(t, storage.Close())
	return dir, database
}

func TestABackupOfAStoppedMemberRestores(t *testing.T) {
	dir, _ := stoppedMember(t)
	ok(t, etcd.CheckStopped(dir))
	file := filepath.Join(t.TempDir(), "backup")
	source := func(_ context.Context, begin func(etcd.Snapshot) (io.Writer, error)) (etcd.Snapshot, error) {
		return etcd.SnapshotStopped(dir, begin)
	}
	ok(t, Save(t.Context(), ToFile(file, nil), &Manifest{}, source))

	archive, err := Open(t.Context(), file, nil)
	ok(t, err)
	if revision := archive.Etcd.Snapshot.Revision; revision != 3 {
		t.Errorf("its revision is %d", revision)
	}
	data := Data{Member: etcd.Local{Name: "cp1", PeerURLs: []string{"https://192.0.2.10:2380"}, DataDir: t.TempDir()}, Token: "new"}
	ok(t, data.Stage(t.Context(), archive))
	ok(t, data.Swap(".old"))
	values, err := etcd.RangeStopped(data.Member.DataDir, []string{"/registry/"})
	if got := string(values["/registry/a"]); got != "last" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestADamagedDatabaseIsNotBackedUp(t *testing.T) {
	metaPages := 2 * os.Getpagesize()
	for name, damage := range map[string]func([]byte) []byte{
		"empty":     func([]byte) []byte { return nil },
		"cut short": func(whole []byte) []byte { return whole[:metaPages] },
		"overwritten": func(whole []byte) []byte {
			return append(whole[:metaPages:metaPages], bytes.Repeat([]byte{0xab}, len(whole)-metaPages)...)
		},
	} {
		dir, database := stoppedMember(t)
		whole, err := os.ReadFile(database)
		ok(t, err)
		ok(t, os.WriteFile(database, damage(whole), 0o600))
		if etcd.CheckStopped(dir) == nil {
			t.Errorf("%s: it passes", name)
		}
	}
}
