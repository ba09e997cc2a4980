package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// Identity says which member has answered, and with what data.
type Identity struct {
	Cluster  ID    `json:"cluster"`
	Member   ID    `json:"member"`
	Revision int64 `json:"revision"`
}

// Identify makes a linearizable read at one endpoint. Only a member that has every acknowledged write answers it.
func (c *Client) Identify(ctx context.Context, endpoint string) (Identity, error) {
	read, err := ask(ctx, c, endpoint, func(ctx context.Context, conn *grpc.ClientConn) (*pb.RangeResponse, error) {
		return pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
	})
	header := read.GetHeader()
	return Identity{Cluster: ID(header.GetClusterId()), Member: ID(header.GetMemberId()), Revision: header.GetRevision()}, err
}
