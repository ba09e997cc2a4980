// Package detour lets the members of an etcd find each other after most of them have come up at new addresses.
//
// Each member dials its peers at the addresses in its own data, and only a quorum can change those. So for a short while
// each runs behind a Proxy, which leads from the old addresses to the new ones. Raft then elects a leader as after any
// power cut, and that leader stores the new addresses. No log is edited and nothing is deleted, so no write can be lost.
package detour

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"slipway/internal/etcd"
)

// Place is where a member listens now.
type Place struct {
	ID       etcd.ID
	Name     string
	PeerURLs []string
}

// Places are those of the members that take part.
type Places []Place

func (ps Places) of(id etcd.ID) (Place, bool) {
	if at := slices.IndexFunc(ps, func(p Place) bool { return p.ID == id }); at >= 0 {
		return ps[at], true
	}
	return Place{}, false
}

// occupy reports that a member other than this one listens at one of the URLs that are listed for it.
func (ps Places) occupy(m etcd.Member) bool {
	return slices.ContainsFunc(ps, func(p Place) bool {
		return p.ID != m.ID && slices.ContainsFunc(p.PeerURLs, func(url string) bool { return slices.Contains(m.PeerURLs, url) })
	})
}

// ParkingURL is listed for a member whose address another has taken, until it has a new one. etcd allows no URL twice.
func ParkingURL(id etcd.ID) string { return "https://" + id.String() + ".slipway.invalid:2380" }

// Next is the next change that a member list needs. It reports false when none is left.
func (ps Places) Next(listed etcd.Members) (Place, bool) {
	for _, m := range listed {
		if ps.occupy(m) {
			return Place{ID: m.ID, Name: m.Name, PeerURLs: []string{ParkingURL(m.ID)}}, true
		}
	}
	for _, m := range listed {
		place, takesPart := ps.of(m.ID)
		if takesPart && !slices.Equal(slices.Sorted(slices.Values(place.PeerURLs)), slices.Sorted(slices.Values(m.PeerURLs))) {
			return place, true
		}
	}
	return Place{}, false
}

// route is where a member with this list means to go when it dials an address. It is "" for one that must not be dialled.
func (ps Places) route(listed etcd.Members, address string) string {
	for _, m := range listed {
		if !slices.ContainsFunc(m.PeerURLs, func(url string) bool { return addressOf(url) == address }) {
			continue
		}
		if place, takesPart := ps.of(m.ID); takesPart {
			return addressOf(place.PeerURLs[0])
		}
		// etcd ends itself when it has reached another member than the one that it meant.
		if ps.occupy(m) || m.PeerURLs[0] == ParkingURL(m.ID) {
			return ""
		}
		return address
	}
	return ""
}

func addressOf(peerURL string) string {
	parsed, err := url.Parse(peerURL)
	if err != nil {
		return ""
	}
	return parsed.Host
}

// leadersTurn is how long the others leave the changes to the leader's host. Nobody may be at work there, as after its reboot.
const leadersTurn = 10 * time.Second

// Meeting is one member's part.
type Meeting struct {
	Own    etcd.One
	ID     etcd.ID
	Places Places

	// quorumSince is when the member first had one.
	quorumSince time.Time
}

// Advance makes at most one change to the member list. It returns nil once the member has all the places on its disk.
func (m *Meeting) Advance(ctx context.Context) error {
	listed, err := m.Own.Members(ctx)
	if err != nil {
		return err
	}
	change, needed := m.Places.Next(listed)
	if !needed {
		return m.Own.SaveCommitIndex(ctx)
	}
	if m.quorumSince.IsZero() {
		m.quorumSince = time.Now()
	}
	leader, err := m.Own.Leader(ctx)
	if err != nil {
		return err
	}
	// etcd takes one change at a time, and lets any other run into its timeout.
	if _, takesPart := m.Places.of(leader); takesPart && leader != m.ID && time.Since(m.quorumSince) < leadersTurn {
		return fmt.Errorf("the leader %s has not stored the new addresses", leader)
	}
	if err := m.Own.SetPeerURLs(ctx, change.ID, change.PeerURLs); err != nil {
		return err
	}
	return errors.New("not all the new addresses are stored")
}
