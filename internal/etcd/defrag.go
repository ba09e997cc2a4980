package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"slipway/internal/finding"
	"slipway/internal/wait"
)

const (
	// upkeepPatience allows for a database of several gigabytes on a slow disk.
	upkeepPatience = 10 * time.Minute
	// catchUpPatience is for a member that was blocked while the others went on.
	catchUpPatience = 2 * time.Minute
)

// WorthDefragmenting reports a member of which nearly half is unused, or one near its quota that would gain a tenth.
func (h Health) WorthDefragmenting() bool {
	return h.OutOfSpace() || slices.ContainsFunc(h, func(m MemberHealth) bool {
		unused := m.DBBytes - m.UsedBytes
		return unused >= 100<<20 && unused*100 >= m.DBBytes*45 || m.NearlyFull() && unused*10 >= m.QuotaBytes
	})
}

// Defragment drops etcd's history, and then gives each member's free pages back. A member serves nobody meanwhile,
// so they go in turn, the leader last, and only while all work and are up to date.
func (c *Client) Defragment(ctx context.Context, note func(string)) error {
	health, err := c.awaitInStep(ctx, 0)
	if err != nil {
		return err
	}
	revision := slices.MaxFunc(health, func(a, b MemberHealth) int { return cmp.Compare(a.Revision, b.Revision) }).Revision
	note(fmt.Sprint("compacting to revision ", revision))
	if _, err := askWithin(ctx, c, health[0].endpoint, upkeepPatience, func(ctx context.Context, conn *grpc.ClientConn) (*pb.CompactionResponse, error) {
		return pb.NewKVClient(conn).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	}); err != nil && !refused(err, rpctypes.ErrGRPCCompacted) {
		return fmt.Errorf("cannot compact etcd: %w", err)
	}
	for done := map[ID]bool{}; ; {
		left := slices.DeleteFunc(slices.Clone(health), func(m MemberHealth) bool { return done[m.ID] })
		if len(left) == 0 {
			return nil
		}
		next := left[max(0, slices.IndexFunc(left, func(m MemberHealth) bool { return !m.Leader }))]
		if err := c.defragment(ctx, next); err != nil {
			return fmt.Errorf("cannot defragment the etcd member %s: %w", next.Label(), err)
		}
		if health, err = c.awaitInStep(ctx, catchUpPatience); err != nil {
			return err
		}
		if i := health.index(next.ID); i >= 0 {
			note(fmt.Sprintf("%s went from %s to %s", next.Label(), MiB(next.DBBytes), MiB(health[i].DBBytes)))
		}
		done[next.ID] = true
	}
}

func (c *Client) defragment(ctx context.Context, m MemberHealth) error {
	// Each member frees the pages of a compaction in its own time, and only the one that was asked has said that it is done.
	for last := m.UsedBytes + 1; m.UsedBytes < last; m.UsedBytes = c.examine(ctx, m.Member).UsedBytes {
		last = m.UsedBytes
		if err := wait.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	_, err := askWithin(ctx, c, m.endpoint, upkeepPatience, func(ctx context.Context, conn *grpc.ClientConn) (*pb.DefragmentResponse, error) {
		return pb.NewMaintenanceClient(conn).Defragment(ctx, &pb.DefragmentRequest{})
	})
	return err
}

// awaitInStep waits until no member could be sent a snapshot, which older releases of etcd lose data over during a defragmentation.
func (c *Client) awaitInStep(ctx context.Context, patience time.Duration) (health Health, err error) {
	const furthestBehind = 1000
	err = wait.Until(ctx, max(patience, 2*callTimeout), func(ctx context.Context) error {
		if health, err = c.Health(ctx); err != nil {
			return err
		}
		for _, m := range health {
			if m.Problem != "" || m.Learner {
				return fmt.Errorf("%s: %s", m.Label(), cmp.Or(m.Problem, "it is still joining"))
			} else if slices.ContainsFunc(health, func(other MemberHealth) bool { return other.applied > m.applied+furthestBehind }) {
				return fmt.Errorf("%s is behind the others", m.Label())
			}
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		err = finding.Errorf("EtcdMemberDown", "etcd is defragmented only while every member works").Quoting(err.Error()).
			Next("start that member or remove it, and run the same command again")
	}
	return health, err
}

// ErrFull says that some member's database is still past its quota.
var ErrFull = errors.New("etcd is still full")

// Reopen lifts the alarm of an etcd that has room again, and proves that it takes a write.
func (c *Client) Reopen(ctx context.Context) error {
	health, err := c.Health(ctx)
	if err != nil {
		return err
	}
	if c.Measure(ctx, health); slices.ContainsFunc(health, func(m MemberHealth) bool { return m.QuotaBytes > 0 && m.DBBytes >= m.QuotaBytes }) {
		return ErrFull
	}
	working := health[max(0, slices.IndexFunc(health, func(m MemberHealth) bool { return m.Problem == "" }))]
	_, err = askWithin(ctx, c, working.endpoint, catchUpPatience, func(ctx context.Context, conn *grpc.ClientConn) (*pb.DeleteRangeResponse, error) {
		// The list may name members that are gone.
		raised, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		for _, alarm := range raised.GetAlarms() {
			if err == nil && alarm.Alarm == pb.AlarmType_NOSPACE {
				_, err = pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm})
			}
		}
		key := []byte("/slipway/write-test")
		if err == nil {
			_, err = pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: key})
		}
		if err != nil {
			return nil, err
		}
		return pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key})
	})
	if refused(err, rpctypes.ErrGRPCNoSpace) {
		return ErrFull
	}
	return err
}
