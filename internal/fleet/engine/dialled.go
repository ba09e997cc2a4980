package engine

import (
	"context"
	"slices"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
)

// awaitOtherMembersDialled keeps a working member until every API server dials another that works and votes.
// Without etcd hosts each API server dials its own member, and the two leave together.
func awaitOtherMembersDialled(ctx context.Context, r *Run, h *survey.Host, effects agent.Effects) error {
	if !effects.RemovesMember || !r.Snapshot.EtcdHosts.Any(r.joinsOrRuns) || !r.concernsEtcd(h, effects) {
		return nil
	}
	servers := r.Snapshot.Serving().Where((*survey.Host).Reachable).Except(r.done.left.Has)
	if effects.EndsNode {
		servers = servers.Except(h.Is)
	}
	return awaitRule(ctx, r, h, effects, func(r *Run, health etcd.Health, h *survey.Host, effects agent.Effects) finding.List {
		if health == nil {
			return unseen(removalFinding)
		}
		leaving, _ := r.leavingMember(health, h, effects) // the guard before this one refuses a member that cannot be found
		if leaving == nil || leaving.Learner || leaving.Problem != "" {
			return nil
		}
		for _, server := range servers {
			fresh := *server
			if err := r.look(ctx, &fresh, nil); err != nil {
				return finding.List{survey.About(finding.From(err)[0], server)}
			}
			if dependsOn(fresh.Facts, health, *leaving) {
				return finding.List{finding.Errorf(removalFinding, "the etcd member %s stays, since the API server of %s dials no other that works", leaving.Label(), server.Label()).
					Next("run `slipway apply` for the whole fleet")}
			}
		}
		return nil
	})
}

// joinsOrRuns is false for the line of an etcd host that has left.
func (r *Run) joinsOrRuns(h *survey.Host) bool { return h.Present() || r.Snapshot.IsEtcdHost(h) }

// dependsOn reports an API server that dials a member, and no other that works and votes.
func dependsOn(server agent.Facts, health etcd.Health, leaving etcd.MemberHealth) bool {
	dials := func(member etcd.MemberHealth) bool {
		dialled, own := member.ClientURLs, server.EtcdServers
		if !server.DialsElsewhere {
			dialled, own = member.PeerURLs, server.PeerURLs
		}
		return slices.ContainsFunc(dialled, func(url string) bool { return slices.Contains(own, url) })
	}
	return dials(leaving) && !slices.ContainsFunc(health, func(other etcd.MemberHealth) bool {
		return other.ID != leaving.ID && !other.Learner && other.Problem == "" && dials(other)
	})
}
