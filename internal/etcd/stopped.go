package etcd

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// CheckStopped reads the whole database in a data folder that no member uses. The other readers of such a folder assume a sound one.
func CheckStopped(dataDir string) (err error) {
	// bbolt maps the file into memory, and panics or faults on a damaged page.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its database is damaged: %v", cause)
		}
	}()
	return viewStopped(dataDir, func(tx *bbolt.Tx) error {
		if revisionIn(tx) == 0 {
			return errors.New("its database holds no keys")
		}
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}

// SnapshotStopped is Client.Snapshot for such a folder. It has what the member had applied, and lacks what is only in its log.
func SnapshotStopped(dataDir string, begin func(Snapshot) (io.Writer, error)) (snapshot Snapshot, err error) {
	err = viewStopped(dataDir, func(tx *bbolt.Tx) error {
		snapshot = Snapshot{Version: versionIn(tx), Revision: revisionIn(tx), Bytes: tx.Size() + sha256.Size}
		w, err := begin(snapshot)
		if err != nil {
			return err
		}
		hash := sha256.New()
		if _, err := tx.WriteTo(io.MultiWriter(w, hash)); err != nil {
			return err
		}
		_, err = w.Write(hash.Sum(nil))
		return err
	})
	return snapshot, err
}

func viewStopped(dataDir string, read func(*bbolt.Tx) error) error {
	db, err := openStopped(dataDir)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	return db.View(read)
}

// revisionStopped is 0 for a database that cannot be read.
func revisionStopped(dataDir string) (revision int64) {
	if CheckStopped(dataDir) == nil {
		_ = viewStopped(dataDir, func(tx *bbolt.Tx) error { // it has just been read
			revision = revisionIn(tx)
			return nil
		})
	}
	return revision
}

// revisionIn is 0 for a database with no keys.
func revisionIn(tx *bbolt.Tx) int64 {
	revisions := tx.Bucket([]byte("key"))
	if revisions == nil {
		return 0
	}
	last, _ := revisions.Cursor().Last()
	if len(last) < revisionLength {
		return 0
	}
	return int64(binary.BigEndian.Uint64(last))
}

// versionIn is the version that the members had agreed on. Its patch number is always 0.
func versionIn(tx *bbolt.Tx) string {
	cluster := tx.Bucket([]byte("cluster"))
	if cluster == nil {
		return ""
	}
	return string(cluster.Get([]byte("clusterVersion")))
}

// In the database a revision is 17 bytes, and one byte more when it deletes its key.
const revisionLength = 17

// RangeStopped is Range for a member that is not running, from its data folder. It writes nothing there.
func RangeStopped(dataDir string, prefixes []string) (Values, error) {
	db, err := openStopped(dataDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }()
	path := db.Path()
	values := Values{}
	return values, db.View(func(tx *bbolt.Tx) error {
		revisions := tx.Bucket([]byte("key"))
		if revisions == nil {
			return fmt.Errorf("%s holds no keys", path)
		}
		return revisions.ForEach(func(revision, content []byte) error {
			var pair mvccpb.KeyValue
			if err := proto.Unmarshal(content, &pair); err != nil {
				return fmt.Errorf("%s is damaged: %w", path, err)
			}
			switch key := string(pair.Key); {
			case len(revision) > revisionLength:
				delete(values, key)
			case slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }):
				values[key] = pair.Value
			}
			return nil
		})
	})
}

func openStopped(dataDir string) (*bbolt.DB, error) {
	path := filepath.Join(dataDir, "member", "snap", "db")
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: 2 * time.Second})
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	return db, nil
}

// MembersStopped lists the members that a data folder knows of.
func MembersStopped(dataDir string) (members Members, err error) {
	db, err := openStopped(dataDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bbolt.Tx) error {
		listed := tx.Bucket([]byte("members"))
		if listed == nil {
			return fmt.Errorf("%s lists no members", db.Path())
		}
		return listed.ForEach(func(_, content []byte) error {
			var stored storedMember
			err := json.Unmarshal(content, &stored)
			members = append(members, stored.member())
			return err
		})
	})
	return members, err
}
