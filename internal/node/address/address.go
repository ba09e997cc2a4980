// Package address has the parts of a move to another address that control planes and etcd hosts share:
// the member's entry in etcd's own list, and the names in the certificates while a host has two addresses.
package address

import (
	"context"
	"net"
	"slices"

	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Move is what a fleet tells a host while addresses change. The host's own files may name only addresses that are gone.
type Move struct {
	// Members are etcd's, each with the peer URL that it has in the end. It is empty when etcd cannot be asked, or is someone else's.
	Members []render.EtcdMember
	// EtcdServers are the client URLs of the members that work now.
	EtcdServers []string
	// APIServers are the URLs of servers that answer now.
	APIServers []string
}

// Shared reports an etcd that has several members. The Move may be nil.
func (m *Move) Shared() bool { return m != nil && len(m.Members) > 1 }

// Peers is nil without a Move.
func (m *Move) Peers() []render.EtcdMember {
	if m == nil {
		return nil
	}
	return m.Members
}

// Others are the addresses that a host's certificates need besides own. had are those that it ran at or kept before.
// Each stays for as long as the host has it, since clients may still dial it, and etcd may still dial from it.
func Others(own string, had []string, move *Move) []string {
	return others(own, slices.Concat(had, sourcesFor(move.Peers())), host.HasAddress)
}

func others(own string, candidates []string, onHost func(address string) bool) (kept []string) {
	for _, address := range candidates {
		if address != own && onHost(address) && !slices.Contains(kept, address) {
			kept = append(kept, address)
		}
	}
	return kept
}

// sourcesFor are the addresses from which this host dials the members. A member hangs up on one that the caller's certificate lacks.
func sourcesFor(members []render.EtcdMember) (sources []string) {
	for _, member := range members {
		// A UDP socket only looks the route up, and sends nothing.
		conn, err := net.Dial("udp", net.JoinHostPort(config.HostOf(member.PeerURL), "9"))
		if err != nil {
			continue
		}
		if source := conn.LocalAddr().(*net.UDPAddr).IP; source.IsGlobalUnicast() {
			sources = append(sources, source.String())
		}
		_ = conn.Close()
	}
	return sources
}

// Admit puts an address that the host is about to take into its certificates, with those from which it will dial the members.
// spec is what the host runs. The servers load new certificates by themselves, so nothing restarts.
func Admit(ctx context.Context, n *node.Node, spec *config.Spec, coming string, move *Move) error {
	wider := *spec
	had := append(slices.Clone(spec.Facts.FormerAddresses), coming)
	wider.Facts.FormerAddresses = Others(spec.Endpoint.AdvertiseAddress, had, move)

	// The record comes first: a name that it lacks would look like a hand edit.
	steps := []plan.Step{{Name: "record", Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
		if slices.Equal(wider.Facts.FormerAddresses, spec.Facts.FormerAddresses) {
			return nil, nil
		}
		if n.EtcdHost != nil {
			return node.PlanEtcdHost(v, &wider, n.EtcdHost.Cluster, n.State)
		}
		state := n.State
		state.FormerAddresses = wider.Facts.FormerAddresses
		return state.Plan(v, spec.Layout)
	}}}
	names := []string{pki.EtcdServer, pki.EtcdPeer} // those are no work with an external etcd
	if spec.ControlPlane {
		names = append(names, pki.APIServer)
	}
	for _, name := range names {
		steps = append(steps, plan.Step{Name: "certs/" + name, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return creds.ReissueCertificate(v, &wider, name)
		}})
	}
	return n.Complete(ctx, plan.InOrder(steps))
}
