package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"slipway/internal/finding"
)

// MemberHealth is what a member says about itself.
type MemberHealth struct {
	Member
	// Problem is empty when the member answers and has a leader.
	Problem string `json:"problem,omitempty"`
	Leader  bool   `json:"leader"`
	Version string `json:"version,omitempty"`
	DBBytes int64  `json:"dbBytes,omitempty"`
	// UsedBytes is the part of the database that a defragmentation would keep.
	UsedBytes int64 `json:"usedBytes,omitempty"`
	// SlowDisk, and before etcd 3.6 QuotaBytes, are known only after Measure.
	QuotaBytes int64  `json:"quotaBytes,omitempty"`
	SlowDisk   string `json:"slowDisk,omitempty"`
	// Alarms are those raised for this member, such as NOSPACE and CORRUPT.
	Alarms []string `json:"alarms,omitempty"`

	// Cluster and Revision identify the data that it serves. They are zero when it does not answer.
	Cluster  uint64 `json:"-"`
	Revision int64  `json:"-"`

	// endpoint is where it answered; empty when it did not.
	endpoint string
	// applied is its place in the log.
	applied uint64
}

// Health is the state of every member.
type Health []MemberHealth

// Health asks every member about itself. One member that answers is enough; no quorum is needed.
func (c *Client) Health(ctx context.Context) (Health, error) {
	members, via, err := c.list(ctx, true)
	agreed := err == nil
	if !agreed {
		if members, via, err = c.list(ctx, false); err != nil {
			return nil, err
		}
	}
	health := make(Health, len(members))
	var group sync.WaitGroup
	for i, member := range members {
		group.Go(func() { health[i] = c.examine(ctx, member) })
	}
	group.Wait()
	if !agreed { // listing alarms goes through raft
		return health, nil
	}
	alarms, err := c.alarms(ctx, via)
	if err != nil {
		return nil, fmt.Errorf("list etcd's alarms: %w", err)
	}
	for _, alarm := range alarms.Alarms {
		if i := health.index(ID(alarm.MemberID)); i >= 0 {
			health[i].Alarms = append(health[i].Alarms, alarm.Alarm.String())
		}
	}
	return health, nil
}

func (c *Client) alarms(ctx context.Context, via string) (*pb.AlarmResponse, error) {
	return ask(ctx, c, via, func(ctx context.Context, conn *grpc.ClientConn) (*pb.AlarmResponse, error) {
		return pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	})
}

func (c *Client) examine(ctx context.Context, member Member) MemberHealth {
	result := MemberHealth{Member: member}
	if !member.Started() {
		result.Problem = "it was added but has never started"
		return result
	}
	status, from, err := askAny(ctx, New(member.ClientURLs, c.tls), func(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
		return pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	})
	switch {
	case err != nil:
		result.Problem = err.Error()
	case ID(status.GetHeader().GetMemberId()) != member.ID:
		result.Problem = from + ": another etcd answers there"
	default:
		result.endpoint, result.Version, result.DBBytes, result.UsedBytes = from, status.Version, status.DbSize, status.DbSizeInUse
		result.Cluster, result.Revision = status.GetHeader().GetClusterId(), status.GetHeader().GetRevision()
		result.applied, result.QuotaBytes = status.RaftAppliedIndex, status.DbSizeQuota
		result.Leader = ID(status.Leader) == member.ID
		if status.Leader == 0 {
			result.Problem = from + ": it has no leader"
		}
	}
	return result
}

// Furthest is a client of the voter that answers and has applied the most. It is for a cluster that has no quorum.
func (c *Client) Furthest(ctx context.Context) (*Client, error) {
	health, err := c.Health(ctx)
	if err != nil {
		return nil, err
	}
	var furthest MemberHealth
	for _, member := range health.voters(nobody) {
		if member.endpoint != "" && member.applied >= furthest.applied {
			furthest = member
		}
	}
	if furthest.endpoint == "" {
		return nil, errors.New("no voting member serves clients")
	}
	return c.Alone([]string{furthest.endpoint}), nil
}

// Serves reports whether a member answers clients before ctx ends.
func (c *Client) Serves(ctx context.Context, member Member) bool {
	return c.examine(ctx, member).endpoint != ""
}

// Members returns the plain member list.
func (h Health) Members() Members {
	members := make(Members, len(h))
	for i, m := range h {
		members[i] = m.Member
	}
	return members
}

func (h Health) index(id ID) int {
	return slices.IndexFunc(h, func(m MemberHealth) bool { return m.ID == id })
}

func (h Health) member(id ID) (MemberHealth, bool) {
	if i := h.index(id); i >= 0 {
		return h[i], true
	}
	return MemberHealth{}, false
}

// Works reports whether a member answers and has a leader.
func (h Health) Works(id ID) bool {
	member, listed := h.member(id)
	return listed && member.Problem == ""
}

// nobody is an ID that etcd never gives out.
const nobody ID = 0

func (h Health) voters(without ID) Health {
	return slices.DeleteFunc(slices.Clone(h), func(m MemberHealth) bool { return m.Learner || m.ID == without })
}

func (h Health) workingVoters(without ID) Health {
	return slices.DeleteFunc(h.voters(without), func(m MemberHealth) bool { return m.Problem != "" })
}

func (h Health) quorum(without ID) bool {
	return len(h.workingVoters(without)) > len(h.voters(without))/2
}

// HasQuorum reports whether most voting members work.
func (h Health) HasQuorum() bool { return h.quorum(nobody) }

// CanStop says why a member should not be stopped now, even for a restart. It is an error when other members are down,
// and a warning for one of two, which can never restart without a pause. A lone member, and one that is down, may always stop.
func (h Health) CanStop(id ID, program string) finding.List {
	voters, others := h.voters(nobody), h.workingVoters(id)
	if len(voters) == 1 || !h.HasQuorum() || len(others) == len(h.workingVoters(nobody)) || len(others) > len(voters)/2 {
		return nil
	}
	lost := finding.Errorf("EtcdQuorum", "restarting this node's etcd now would cost the cluster its quorum: only %d of %d members would work", len(others), len(voters))
	for _, member := range voters {
		if member.Problem != "" {
			lost = lost.Quoting(member.Label() + ": " + member.Problem)
		}
	}
	if lost.Evidence == nil {
		lost.Severity = finding.Warning
		return finding.List{lost.Next("with three control planes, one can restart while the others work")}
	}
	return finding.List{lost.Next("bring those members back, or remove them with `%s etcd remove-member`; then run the same command again", program)}
}

// CanLose says why a member should not end for good. removed says that it leaves the membership first.
func (h Health) CanLose(id ID, removed bool, program string) finding.List {
	remaining, working := len(h.voters(nobody)), len(h.workingVoters(id))
	if removed {
		remaining = len(h.voters(id))
	}
	if !h.HasQuorum() || len(h.voters(id)) == 0 || working > remaining/2 {
		return nil
	}
	lost := finding.Errorf("EtcdQuorum", "without this node's etcd the cluster would lose its quorum: only %d of %d members would work", working, remaining)
	for _, member := range h.voters(id) {
		if member.Problem != "" {
			lost = lost.Quoting(member.Label() + ": " + member.Problem)
		}
	}
	remedy := "bring those members back, or remove them with `" + program + " etcd remove-member`; then run the same command again"
	if lost.Evidence == nil {
		remedy = "run the phase remove-etcd-member too"
	}
	return finding.List{lost.Next("%s; if the whole cluster is to go, add --ignore-preflight-errors=EtcdQuorum", remedy)}
}

// CanRemove says why a member must stay, or returns nil.
func (h Health) CanRemove(id ID) error {
	switch {
	case len(h.voters(id)) == 0:
		return ErrLastMember
	case !h.HasQuorum():
		return fmt.Errorf("etcd has no quorum (%d of %d voting members work), so it cannot change its members",
			len(h.workingVoters(nobody)), len(h.voters(nobody)))
	case !h.quorum(id):
		return fmt.Errorf("only %d of the %d voting members that would remain work, which is no quorum",
			len(h.workingVoters(id)), len(h.voters(id)))
	}
	return nil
}

// RemoveCommand is the command line that removes a member.
func RemoveCommand(program string, m Member) string {
	label := m.Label()
	// A name is whatever --name said; an ID is always safe to paste into a shell.
	if strings.Trim(label, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_") != "" || label[0] == '-' {
		label = m.ID.String()
	}
	return program + " etcd remove-member " + label
}

// Findings names a lost quorum, dead members, alarms and learners. program is this binary's name.
func (h Health) Findings(program string) finding.List {
	if !h.HasQuorum() {
		lost := finding.Errorf("EtcdQuorum", "etcd has no quorum: %d of its %d voting members work",
			len(h.workingVoters(nobody)), len(h.voters(nobody))).
			Next("start the members that are down, since none can be removed without a quorum; if they are gone for good, run `%s etcd recover`", program)
		for _, m := range h.voters(nobody) {
			if m.Problem != "" {
				lost = lost.Quoting(m.Label() + ": " + m.Problem)
			}
		}
		return finding.List{lost}
	}
	var found finding.List
	for _, m := range h {
		remove := RemoveCommand(program, m.Member)
		switch {
		case m.Learner:
			found = append(found, Busy{m.Member}.Finding(program))
		case m.Problem != "":
			found = append(found, finding.Errorf("EtcdMemberDown", "the etcd member %s is down", m.Label()).Quoting(m.Problem).
				Next("start it again; if that machine is gone for good, run `%s` on a working control plane", remove))
		}
		for _, alarm := range m.Alarms {
			raised := finding.Errorf("EtcdAlarm", "the etcd member %s has raised the alarm %s, so etcd refuses writes", m.Label(), alarm)
			if alarm == pb.AlarmType_NOSPACE.String() {
				found = append(found, raised.Next("run `%s etcd defrag`", program))
			} else {
				found = append(found, raised.Next("run `%s`, reset that node and join it again; then run `etcdctl alarm disarm`", remove))
			}
		}
	}
	return found
}

// Finding warns of the learner, with the way to remove it.
func (b Busy) Finding(program string) finding.Finding {
	return finding.Warnf("EtcdLearner", "the etcd learner %s at %s has not finished joining, and only one can join at a time",
		b.Learner.Label(), strings.Join(b.Learner.PeerURLs, ", ")).
		Next("let that join finish, or run it again; if it was given up, run `%s` on a working control plane", RemoveCommand(program, b.Learner))
}

// Unreachable explains the error of a call that no member answered.
func Unreachable(err error) finding.Finding {
	return finding.Errorf("EtcdUnreachable", "no etcd member answers").Quoting(strings.Split(err.Error(), "\n")...).
		Next("check that etcd runs on the control planes, and that this node reaches their client port; see `slipway doctor`")
}
