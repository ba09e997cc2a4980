package move

import (
	"cmp"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/address"
	"slipway/internal/render"
)

// addressAfter is where a host runs once this plan is done.
func (p *Planner) addressAfter(h *survey.Host) string {
	if p.turn.Has(h) {
		return h.Facts.Destination()
	}
	return h.Facts.Address
}

// lineOf is a host's line, with its address for this plan spelt out.
func (p *Planner) lineOf(h *survey.Host) config.FleetHost {
	line := h.FleetHost
	if (h.Moves() || p.turn.Has(h)) && line.FirstIP() != p.addressAfter(h) {
		line.NodeIP = p.addressAfter(h)
	}
	return line
}

func (p *Planner) configOf(h *survey.Host) agent.Config {
	documents := p.Documents
	documents.EtcdPlace, documents.PodRangeChange = p.etcdPlace(h), nil // a change of ranges has plans of its own
	own := documents.WithFiles(h)
	own.Host, own.Move = p.lineOf(h), p.guide()
	return own
}

// hostOf is nil for a member for which no line stands.
func (p *Planner) hostOf(member etcd.MemberHealth) *survey.Host {
	for _, h := range p.Placed() {
		if own, err := p.MemberOf(p.Cluster.Etcd, h); err == nil && own.ID == member.ID {
			return h
		}
	}
	return nil
}

// guide leads a host to the cluster, and says where etcd's members are going.
func (p *Planner) guide() *address.Move {
	var guide address.Move
	if lead := p.Cluster.Lead; lead != nil {
		guide.APIServers = []string{"https://" + p.Endpoint(lead)}
	}
	for _, member := range p.Cluster.Etcd {
		if !member.Started() {
			continue
		}
		peerURL := member.PeerURLs[0]
		if h := p.hostOf(member); h != nil && h.Leaves() != "" {
			peerURL = config.EtcdPeerURL(h.Facts.Destination())
		}
		guide.Members = append(guide.Members, render.EtcdMember{Name: member.Name, PeerURL: peerURL})
		if member.Problem == "" && !member.Learner {
			guide.EtcdServers = append(guide.EtcdServers, member.ClientURLs...)
		}
	}
	return &guide
}

// etcdPlace has both addresses of an etcd host that is still to move. It is nil while none does, which leaves etcd where it is.
func (p *Planner) etcdPlace(h *survey.Host) *config.EtcdPlace {
	hosted := p.HostedEtcd() || !p.Answers() && h.Facts.DialsElsewhere
	if !hosted || !p.EtcdVoters().Any((*survey.Host).Moves) {
		return nil
	}
	var endpoints []string
	for _, member := range p.Cluster.Etcd {
		own := p.hostOf(member)
		if member.Learner || own != nil && !own.Etcd() {
			continue
		}
		if own == nil || !own.Facts.AddressGone {
			endpoints = append(endpoints, member.ClientURLs...)
		}
		if own != nil && own.Moves() {
			endpoints = append(endpoints, config.EtcdClientURL(own.Facts.Wanted))
		}
	}
	slices.Sort(endpoints)
	return &config.EtcdPlace{Endpoints: slices.Compact(endpoints)}
}

// backends are the API servers at the addresses that they have once this plan is done.
func (p *Planner) backends() []string {
	var servers survey.Hosts
	for _, h := range p.Serving().Where(p.Working().Has) {
		moved, endpoint := *h, *h.Facts.Endpoint
		endpoint.AdvertiseAddress = p.addressAfter(h)
		moved.Facts.Endpoint = &endpoint
		servers = append(servers, &moved)
	}
	return steps.Backends(p.Snapshot, servers)
}

// route words a host's move.
func route(h *survey.Host) string {
	if h.Leaves() == "" {
		return "to " + strings.ReplaceAll(cmp.Or(h.NodeIP, h.Facts.Destination()), ",", " and ")
	}
	return "from " + h.Leaves() + " to " + h.Facts.Destination()
}
