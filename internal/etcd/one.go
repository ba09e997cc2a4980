package etcd

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// One talks to a single member. Unlike a Client it dials no address that the member lists, since those may be other machines' by now.
type One struct {
	Local
	// Credentials are shown at the peer port too, so their certificate must have the host's address.
	Credentials *tls.Config
}

func (o One) client() *Client { return New(o.ClientURLs[:1], o.Credentials) }

// storedMember is a member as etcd keeps it in its database, and shows it to its peers.
type storedMember struct {
	ID                   uint64
	Name                 string
	PeerURLs, ClientURLs []string
	IsLearner            bool
}

func (m storedMember) member() Member {
	return Member{ID: ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Learner: m.IsLearner}
}

// Known is the list by which the member dials its peers at this moment. It answers that before it has a quorum or serves clients.
func (o One) Known(ctx context.Context) (Members, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, o.PeerURLs[0]+"/members", nil)
	if err != nil {
		return nil, err
	}
	web := http.Client{Timeout: callTimeout, Transport: &http.Transport{TLSClientConfig: o.Credentials, DisableKeepAlives: true}}
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var stored []storedMember
	if err := json.NewDecoder(response.Body).Decode(&stored); err != nil {
		return nil, fmt.Errorf("%s answers %s: %w", request.URL, response.Status, err)
	}
	var members Members
	for _, m := range stored {
		members = append(members, m.member())
	}
	return members, nil
}

// Members is the list that a quorum agrees on.
func (o One) Members(ctx context.Context) (Members, error) { return o.client().Members(ctx) }

// Identify is as a Client's.
func (o One) Identify(ctx context.Context) (Identity, error) {
	return o.client().Identify(ctx, o.ClientURLs[0])
}

// Leader is zero while the member knows none.
func (o One) Leader(ctx context.Context) (ID, error) {
	status, err := ask(ctx, o.client(), o.ClientURLs[0], func(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
		return pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	})
	return ID(status.GetLeader()), err
}

// SetPeerURLs is a single try of a Client's.
func (o One) SetPeerURLs(ctx context.Context, id ID, peerURLs []string) error {
	return o.client().setPeerURLs(ctx, o.ClientURLs[0], id, peerURLs)
}

// SaveCommitIndex has the member write to its disk how much of its log is committed. It does that only with the next entry,
// and listing the alarms makes an entry that changes nothing.
func (o One) SaveCommitIndex(ctx context.Context) error {
	_, err := o.client().alarms(ctx, o.ClientURLs[0])
	return err
}
