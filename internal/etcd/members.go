package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"slipway/internal/wait"
)

// ID identifies a member. It prints in hexadecimal, as in etcd's logs.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText keeps an ID exact in JSON, whose numbers hold only 53 bits.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText undoes MarshalText.
func (id *ID) UnmarshalText(text []byte) error {
	number, err := strconv.ParseUint(string(text), 16, 64)
	*id = ID(number)
	return err
}

// Member is one entry of etcd's member list.
type Member struct {
	ID ID `json:"id"`
	// Name and ClientURLs are empty until the member has started once.
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
	Learner    bool     `json:"learner"`
}

// Started reports whether the member has ever run.
func (m Member) Started() bool { return m.Name != "" }

// Label is the member's name, or its ID when it has none yet.
func (m Member) Label() string { return cmp.Or(m.Name, m.ID.String()) }

// Members is a member list, sorted by label.
type Members []Member

// WithPeerURL finds the member that its peers reach at one of the URLs.
func (ms Members) WithPeerURL(urls ...string) (Member, bool) {
	return ms.find(func(m Member) bool {
		return slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(urls, url) })
	})
}

// Named finds a member by its name or its ID.
func (ms Members) Named(label string) (Member, bool) {
	return ms.find(func(m Member) bool { return m.Label() == label || m.ID.String() == label })
}

func (ms Members) find(match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(ms, match); i >= 0 {
		return ms[i], true
	}
	return Member{}, false
}

// Members returns the list that a quorum agrees on.
func (c *Client) Members(ctx context.Context) (Members, error) {
	members, _, err := c.list(ctx, true)
	return members, err
}

// AwaitMembers is Members, tried until ctx ends.
func (c *Client) AwaitMembers(ctx context.Context) (members Members, err error) {
	err = wait.Often.Try(ctx, func(ctx context.Context) (err error) {
		members, err = c.Members(ctx)
		return err
	})
	return members, err
}

// list also returns the endpoint that answered: a voting member, since learners refuse this call.
func (c *Client) list(ctx context.Context, agreed bool) (Members, string, error) {
	answer, from, err := askAny(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberListResponse, error) {
		return pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: agreed})
	})
	if err != nil {
		return nil, "", err
	}
	var members Members
	for _, m := range answer.Members {
		members = append(members, Member{ID(m.ID), m.Name, m.PeerURLs, m.ClientURLs, m.IsLearner})
		if !m.IsLearner {
			c.Learn(m.ClientURLs)
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Label(), b.Label()) })
	return members, from, nil
}

// Busy says that another machine's learner holds the cluster's one place for a learner.
type Busy struct{ Learner Member }

func (b Busy) Error() string {
	return fmt.Sprintf("the learner %s at %v has not finished joining", b.Learner.Label(), b.Learner.PeerURLs)
}

// AddLearner adds a learner unless a member already has one of its peer URLs. It tries until ctx ends,
// and calls waiting each time that it finds another learner ahead of it.
func (c *Client) AddLearner(ctx context.Context, peerURLs []string, waiting func(Busy)) error {
	return wait.Often.Try(ctx, func(ctx context.Context) error {
		// Listing first also finds an add whose answer was lost.
		members, via, err := c.list(ctx, true)
		if err != nil {
			return err
		}
		if _, added := members.WithPeerURL(peerURLs...); added {
			return nil
		}
		// Even where --max-learners allows more: a member list that changes under a starting learner stops it.
		if other, busy := members.find(func(m Member) bool { return m.Learner }); busy {
			waiting(Busy{other})
			return Busy{other}
		}
		_, err = ask(ctx, c, via, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberAddResponse, error) {
			return pb.NewClusterClient(conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: true})
		})
		if refused(err, rpctypes.ErrGRPCMemberBadURLs) {
			return wait.Stop(err)
		}
		return err
	})
}

// AwaitStarted waits until the member at the peer URLs has announced itself to the others.
func (c *Client) AwaitStarted(ctx context.Context, peerURLs []string) error {
	return wait.Often.Try(ctx, func(ctx context.Context) error {
		_, _, err := c.started(ctx, peerURLs)
		return err
	})
}

func (c *Client) started(ctx context.Context, peerURLs []string) (member Member, via string, err error) {
	members, via, err := c.list(ctx, true)
	if err != nil {
		return member, "", err
	}
	member, listed := members.WithPeerURL(peerURLs...)
	switch {
	case !listed:
		err = wait.Stop(fmt.Errorf("etcd has no member at %v", peerURLs))
	case member.Learner && !member.Started():
		err = fmt.Errorf("the learner at %v has not reached the other members", peerURLs)
	}
	return member, via, err
}

// Promote gives the learner at the peer URLs its vote once it serves clients and has caught up. It tries until ctx ends.
func (c *Client) Promote(ctx context.Context, peerURLs []string) error {
	return wait.Often.Try(ctx, func(ctx context.Context) error {
		member, via, err := c.started(ctx, peerURLs)
		if err != nil || !member.Learner {
			return err
		}
		// etcd would promote a learner that caught up and then went down. As the second voter, that one takes the quorum with it.
		if problem := c.examine(ctx, member).Problem; problem != "" {
			return fmt.Errorf("the learner at %v does not serve clients: %s", peerURLs, problem)
		}
		_, err = ask(ctx, c, via, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberPromoteResponse, error) {
			return pb.NewClusterClient(conn).MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(member.ID)})
		})
		return err
	})
}

// SetPeerURLs tells the cluster where a member's peers now reach it. It tries until ctx ends.
func (c *Client) SetPeerURLs(ctx context.Context, id ID, peerURLs []string) error {
	return wait.Often.Try(ctx, func(ctx context.Context) error {
		_, via, err := c.list(ctx, true)
		if err != nil {
			return err
		}
		return c.setPeerURLs(ctx, via, id, peerURLs)
	})
}

func (c *Client) setPeerURLs(ctx context.Context, via string, id ID, peerURLs []string) error {
	_, err := ask(ctx, c, via, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberUpdateResponse, error) {
		return pb.NewClusterClient(conn).MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: uint64(id), PeerURLs: peerURLs})
	})
	return err
}

// ErrLastMember refuses to remove the only voting member.
var ErrLastMember = errors.New("it is the last voting member")

// Remove takes a member out, unless that would cost the quorum. A member that is already gone is success.
func (c *Client) Remove(ctx context.Context, member Member) error {
	// etcd refuses changes for five seconds after any member connects.
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if err := c.remove(ctx, member.ID); err != nil {
		return fmt.Errorf("cannot remove the etcd member %s: %w", member.Label(), err)
	}
	return nil
}

func (c *Client) remove(ctx context.Context, id ID) error {
	return wait.Often.Try(ctx, func(ctx context.Context) error {
		health, err := c.Health(ctx)
		if err != nil {
			return err
		}
		leaving, listed := health.member(id)
		if !listed {
			return nil
		}
		if err := health.CanRemove(id); errors.Is(err, ErrLastMember) {
			return wait.Stop(err)
		} else if err != nil {
			return err
		}
		// A member that removes itself stops before it answers.
		staying := health.workingVoters(id)[0]
		if leaving.Leader {
			_ = c.moveLeader(ctx, leaving, staying) // it only spares the others an election
		}
		_, err = ask(ctx, c, staying.endpoint, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberRemoveResponse, error) {
			return pb.NewClusterClient(conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
		})
		if refused(err, rpctypes.ErrGRPCMemberNotFound) {
			return nil
		}
		return err
	})
}

// StepDown hands the leadership to another voter that works, if the member at these peer URLs has it.
func (c *Client) StepDown(ctx context.Context, peerURLs []string) error {
	health, err := c.Health(ctx)
	if err != nil {
		return err
	}
	listed, _ := health.Members().WithPeerURL(peerURLs...)
	own, _ := health.member(listed.ID)
	others := health.workingVoters(own.ID)
	if !own.Leader || len(others) == 0 {
		return nil
	}
	return c.moveLeader(ctx, own, others[0])
}

func (c *Client) moveLeader(ctx context.Context, from, to MemberHealth) error {
	_, err := ask(ctx, c, from.endpoint, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MoveLeaderResponse, error) {
		return pb.NewMaintenanceClient(conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(to.ID)})
	})
	return err
}
