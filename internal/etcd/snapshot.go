package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// A snapshot takes as long as it takes, but its server may not fall silent for longer than this.
const snapshotSilence = 30 * time.Second

// Snapshot describes a snapshot that was streamed.
type Snapshot struct {
	// Endpoint is the member that it came from, and Version that member's.
	Endpoint, Version string
	// Revision is one that the snapshot is known to hold. It may hold later ones.
	Revision int64
	Bytes    int64
}

// Snapshot streams the database, in the format of `etcdctl snapshot save`, and checks it against the hash that etcd
// sends last. begin learns its size and says where it goes. After an error, what was written is of no use.
func (c *Client) Snapshot(ctx context.Context, begin func(Snapshot) (io.Writer, error)) (Snapshot, error) {
	snapshot, err := c.snapshotSource(ctx)
	if err != nil {
		return snapshot, err
	}
	conn, err := c.dial(snapshot.Endpoint)
	if err != nil {
		return snapshot, err
	}
	defer func() { _ = conn.Close() }()
	streaming, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := pb.NewMaintenanceClient(conn).Snapshot(streaming, &pb.SnapshotRequest{})
	if err != nil {
		return snapshot, callError{snapshot.Endpoint, status.Convert(err).Message()}
	}
	receive := func() (*pb.SnapshotResponse, error) {
		silence := time.AfterFunc(snapshotSilence, func() { cancel(callError{snapshot.Endpoint, "it stopped sending the snapshot"}) })
		defer silence.Stop()
		part, err := stream.Recv()
		switch {
		case err == nil || errors.Is(err, io.EOF):
			return part, err
		case streaming.Err() != nil:
			return nil, context.Cause(streaming)
		}
		return nil, callError{snapshot.Endpoint, status.Convert(err).Message()}
	}
	first, err := receive()
	if err != nil {
		return snapshot, err
	}
	snapshot.Bytes = int64(len(first.Blob)) + int64(first.RemainingBytes) + sha256.Size
	w, err := begin(snapshot)
	if err != nil {
		return snapshot, err
	}
	return snapshot, copyVerified(w, first, receive)
}

// snapshotSource finds a member that passes a linearizable read, and so has every acknowledged write.
func (c *Client) snapshotSource(ctx context.Context) (Snapshot, error) {
	source, endpoint, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (Snapshot, error) {
		read, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true, Serializable: c.alone})
		if err != nil {
			return Snapshot{}, err
		}
		state, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		if err == nil && c.alone && state.RaftAppliedIndex < state.RaftIndex {
			err = errors.New("it has not applied all that it has committed")
		}
		return Snapshot{Version: state.GetVersion(), Revision: read.GetHeader().GetRevision()}, err
	})
	if err != nil {
		return source, fmt.Errorf("no etcd member is known to have every write: %w", err)
	}
	source.Endpoint = endpoint
	return source, nil
}

// copyVerified copies parts until io.EOF. Their last 32 bytes must be the SHA-256 of the rest.
func copyVerified(w io.Writer, part *pb.SnapshotResponse, next func() (*pb.SnapshotResponse, error)) (err error) {
	hash := sha256.New()
	var tail []byte
	for ; err == nil; part, err = next() {
		if _, err := w.Write(part.Blob); err != nil {
			return err
		}
		tail = append(tail, part.Blob...)
		body := max(0, len(tail)-sha256.Size)
		hash.Write(tail[:body])
		tail = append(tail[:0], tail[body:]...)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(tail, hash.Sum(nil)) {
		return errors.New("the snapshot does not match the hash that etcd sent with it")
	}
	return nil
}
