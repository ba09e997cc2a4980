package etcd

import (
	"context"
	"encoding/json"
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

const largestAnswer = 256 << 20

// Values maps keys to their newest values.
type Values map[string][]byte

// Range reads the keys under the prefixes, each of which ends in a slash.
func (c *Client) Range(ctx context.Context, prefixes []string) (Values, error) {
	values := Values{}
	for _, prefix := range prefixes {
		if err := c.Walk(ctx, prefix, func(key string, value []byte) { values[key] = value }); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Walk visits the keys under a prefix, a page at a time.
func (c *Client) Walk(ctx context.Context, prefix string, visit func(key string, value []byte)) error {
	const pageSize = 100
	for from := []byte(prefix); ; {
		page, err := c.page(ctx, &pb.RangeRequest{Key: from, RangeEnd: after(prefix), Limit: pageSize})
		if err != nil {
			return err
		}
		for _, pair := range page.Kvs {
			visit(string(pair.Key), pair.Value)
			from = slices.Concat(pair.Key, []byte{0})
		}
		if !page.More {
			return nil
		}
	}
}

// LeaseAge is how long ago a key's lease was granted, rounded up to seconds.
func (c *Client) LeaseAge(ctx context.Context, key string) (time.Duration, error) {
	page, err := c.page(ctx, &pb.RangeRequest{Key: []byte(key)})
	if err != nil {
		return 0, err
	}
	if len(page.Kvs) == 0 || page.Kvs[0].Lease == 0 {
		return 0, fmt.Errorf("%s has no lease", key)
	}
	lease, _, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (*pb.LeaseTimeToLiveResponse, error) {
		return pb.NewLeaseClient(conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: page.Kvs[0].Lease})
	})
	if err != nil {
		return 0, err
	}
	return time.Duration(lease.GrantedTTL-lease.TTL) * time.Second, nil
}

// Delete removes one key.
func (c *Client) Delete(ctx context.Context, key string) error {
	_, _, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (*pb.DeleteRangeResponse, error) {
		return pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(key)})
	})
	return err
}

func (c *Client) page(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	request.Serializable = c.alone
	answer, _, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (*pb.RangeResponse, error) {
		return pb.NewKVClient(conn).Range(ctx, request, grpc.MaxCallRecvMsgSize(largestAnswer))
	})
	return answer, err
}

// after is the first key past those with a prefix.
func after(prefix string) []byte {
	end := []byte(prefix)
	end[len(end)-1]++
	return end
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

// MembersStopped lists the members that a data folder knows of, without their IDs.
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
			var stored struct {
				Name                 string
				PeerURLs, ClientURLs []string
			}
			err := json.Unmarshal(content, &stored)
			members = append(members, Member{Name: stored.Name, PeerURLs: stored.PeerURLs, ClientURLs: stored.ClientURLs})
			return err
		})
	})
	return members, err
}
