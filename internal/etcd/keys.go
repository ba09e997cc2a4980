package etcd

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Values maps keys to their newest values.
type Values map[string][]byte

// Range reads the keys under the prefixes, each of which ends in a slash.
func (c *Client) Range(ctx context.Context, prefixes []string) (Values, error) {
	values := Values{}
	for _, prefix := range prefixes {
		end := []byte(prefix)
		end[len(end)-1]++
		answer, _, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (*pb.RangeResponse, error) {
			const largestAnswer = 256 << 20
			return pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(prefix), RangeEnd: end}, grpc.MaxCallRecvMsgSize(largestAnswer))
		})
		if err != nil {
			return nil, err
		}
		for _, pair := range answer.Kvs {
			values[string(pair.Key)] = pair.Value
		}
	}
	return values, nil
}

// In the database a revision is 17 bytes, and one byte more when it deletes its key.
const revisionLength = 17

// RangeStopped is Range for a member that is not running, from its data folder. It writes nothing there.
func RangeStopped(dataDir string, prefixes []string) (Values, error) {
	path := filepath.Join(dataDir, "member", "snap", "db")
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: 2 * time.Second})
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	defer func() { _ = db.Close() }()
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
