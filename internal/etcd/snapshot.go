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

	"slipway/internal/atomicfile"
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

// Snapshot streams the database to w, in the format of `etcdctl snapshot save`, and checks it against
// the hash that etcd sends last. After an error, what was written is of no use.
func (c *Client) Snapshot(ctx context.Context, w io.Writer) (Snapshot, error) {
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
	snapshot.Bytes, err = copyVerified(w, func() ([]byte, error) {
		silence := time.AfterFunc(snapshotSilence, func() { cancel(callError{snapshot.Endpoint, "it stopped sending the snapshot"}) })
		defer silence.Stop()
		part, err := stream.Recv()
		switch {
		case err == nil || errors.Is(err, io.EOF):
			return part.GetBlob(), err
		case streaming.Err() != nil:
			return nil, context.Cause(streaming)
		}
		return nil, callError{snapshot.Endpoint, status.Convert(err).Message()}
	})
	return snapshot, err
}

// SaveSnapshot is Snapshot into a file that only its owner reads. After an error there is no file.
func (c *Client) SaveSnapshot(ctx context.Context, path string) (snapshot Snapshot, err error) {
	err = atomicfile.Stream(path, 0o600, func(w io.Writer) error {
		snapshot, err = c.Snapshot(ctx, w)
		return err
	})
	return snapshot, err
}

// snapshotSource finds a member that passes a linearizable read, and so has every acknowledged write.
func (c *Client) snapshotSource(ctx context.Context) (Snapshot, error) {
	source, endpoint, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (Snapshot, error) {
		read, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
		if err != nil {
			return Snapshot{}, err
		}
		state, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		return Snapshot{Version: state.GetVersion(), Revision: read.GetHeader().GetRevision()}, err
	})
	if err != nil {
		return source, fmt.Errorf("no etcd member is known to have every write: %w", err)
	}
	source.Endpoint = endpoint
	return source, nil
}

// copyVerified copies parts until io.EOF. Their last 32 bytes must be the SHA-256 of the rest.
func copyVerified(w io.Writer, next func() ([]byte, error)) (size int64, err error) {
	hash := sha256.New()
	var tail []byte
	for {
		part, err := next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return size, err
		}
		if _, err := w.Write(part); err != nil {
			return size, err
		}
		size += int64(len(part))
		tail = append(tail, part...)
		body := max(0, len(tail)-sha256.Size)
		hash.Write(tail[:body])
		tail = append(tail[:0], tail[body:]...)
	}
	if size <= sha256.Size || !bytes.Equal(tail, hash.Sum(nil)) {
		return size, errors.New("the snapshot does not match the hash that etcd sent with it")
	}
	return size, nil
}
