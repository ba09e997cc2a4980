// Package etcdtest is a stand-in for etcd's membership API, for unit tests. It keeps etcd's rules:
// one learner at a time, no promotion before it has caught up, and no agreement without a quorum.
package etcdtest

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// Cluster is a set of members that serve on loopback, without TLS.
type Cluster struct {
	t testing.TB

	mu      sync.Mutex
	members []*pb.Member
	servers map[uint64]*grpc.Server
	lastID  uint64
	leader  uint64
	alarms  []*pb.AlarmMember
	behind  int
}

// PeerURL is the peer URL of a voter that New started.
func PeerURL(name string) string { return "https://" + name + ":2380" }

// New starts voting members with the given names. The first is the leader.
func New(t testing.TB, names ...string) *Cluster {
	c := &Cluster{t: t, servers: map[uint64]*grpc.Server{}, leader: 1}
	for _, name := range names {
		c.Add(PeerURL(name), false)
		c.Start(PeerURL(name), name)
	}
	return c
}

// Add lists a member that has not started.
func (c *Cluster) Add(peerURL string, learner bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add([]string{peerURL}, learner)
}

func (c *Cluster) add(peerURLs []string, learner bool) {
	c.lastID++
	c.members = append(c.members, &pb.Member{ID: c.lastID, PeerURLs: peerURLs, IsLearner: learner})
}

func (c *Cluster) must(match func(*pb.Member) bool) *pb.Member {
	return c.members[slices.IndexFunc(c.members, match)]
}

func (c *Cluster) named(name string) *pb.Member {
	return c.must(func(m *pb.Member) bool { return m.Name == name })
}

// Start runs the member at a peer URL.
func (c *Cluster) Start(peerURL, name string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Fatal(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.must(func(m *pb.Member) bool { return slices.Contains(m.PeerURLs, peerURL) })
	m.Name, m.ClientURLs = name, []string{"http://" + listener.Addr().String()}
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, status := request.(*pb.StatusRequest); m.IsLearner && !status {
			return nil, rpctypes.ErrGRPCNotSupportedForLearner
		}
		return handle(ctx, request)
	}))
	pb.RegisterClusterServer(server, &member{Cluster: c, id: m.ID})
	pb.RegisterMaintenanceServer(server, &member{Cluster: c, id: m.ID})
	c.servers[m.ID] = server
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(server.Stop)
}

// Kill stops a member and leaves it in the list.
func (c *Cluster) Kill(name string) {
	c.mu.Lock()
	id := c.named(name).ID
	server := c.servers[id]
	delete(c.servers, id)
	c.mu.Unlock()
	server.Stop()
}

// Lag has so many promotions refused because the learner is behind.
func (c *Cluster) Lag(promotions int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.behind = promotions
}

// RaiseNoSpace raises the NOSPACE alarm for a member.
func (c *Cluster) RaiseNoSpace(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.alarms = append(c.alarms, &pb.AlarmMember{MemberID: c.named(name).ID, Alarm: pb.AlarmType_NOSPACE})
}

// Endpoint is a member's client URL.
func (c *Cluster) Endpoint(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.named(name).ClientURLs[0]
}

// List describes the members in the order added: the peer URL, then " learner" for one.
func (c *Cluster) List() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var list []string
	for _, m := range c.members {
		list = append(list, m.PeerURLs[0]+map[bool]string{true: " learner"}[m.IsLearner])
	}
	return list
}

func (c *Cluster) quorum() bool {
	margin := 0
	for _, m := range c.members {
		switch {
		case m.IsLearner:
		case c.servers[m.ID] != nil:
			margin++
		default:
			margin--
		}
	}
	return margin > 0
}

// member serves one member's API. Its methods run under the cluster's lock.
type member struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	*Cluster
	id uint64
}

func (s *member) MemberList(_ context.Context, request *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	if request.Linearizable && !s.quorum() {
		return nil, rpctypes.ErrGRPCNoLeader
	}
	answer := &pb.MemberListResponse{}
	for _, m := range s.members {
		answer.Members = append(answer.Members, &pb.Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.IsLearner})
	}
	return answer, nil
}

func (s *member) MemberAdd(_ context.Context, request *pb.MemberAddRequest) (*pb.MemberAddResponse, error) {
	if slices.ContainsFunc(s.members, (*pb.Member).GetIsLearner) {
		return nil, rpctypes.ErrGRPCTooManyLearners
	}
	s.add(request.PeerURLs, request.IsLearner)
	return &pb.MemberAddResponse{}, nil
}

func (s *member) MemberPromote(_ context.Context, request *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	if s.behind--; s.behind >= 0 || s.must(func(m *pb.Member) bool { return m.ID == request.ID }).Name == "" {
		return nil, rpctypes.ErrGRPCLearnerNotReady
	}
	s.must(func(m *pb.Member) bool { return m.ID == request.ID }).IsLearner = false
	return &pb.MemberPromoteResponse{}, nil
}

func (s *member) MemberRemove(_ context.Context, request *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	if request.ID == s.id || request.ID == s.leader {
		s.t.Errorf("member %d was asked to remove %d, while %d leads", s.id, request.ID, s.leader)
	}
	s.members = slices.DeleteFunc(s.members, func(m *pb.Member) bool { return m.ID == request.ID })
	return &pb.MemberRemoveResponse{}, nil
}

func (s *member) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	answer := &pb.StatusResponse{Header: &pb.ResponseHeader{MemberId: s.id}, Version: "3.6.5"}
	if s.quorum() {
		answer.Leader = s.leader
	}
	return answer, nil
}

func (s *member) Alarm(context.Context, *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	return &pb.AlarmResponse{Alarms: s.alarms}, nil
}

func (s *member) MoveLeader(_ context.Context, request *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	s.leader = request.TargetID
	return &pb.MoveLeaderResponse{}, nil
}
