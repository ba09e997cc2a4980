package etcd

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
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
