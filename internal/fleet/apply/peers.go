package apply

import (
	"cmp"
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/kubelet"
)

// fromPeers is what a newcomer needs in a cluster that another tool built. Any other cluster's join uses none of it.
func (p *planner) fromPeers(h *survey.Host) agent.FromPeers {
	if !p.Answers() {
		return agent.FromPeers{}
	}
	return agent.FromPeers{
		Inherited:     p.inheritedBy(h),
		Backends:      steps.Backends(p.Snapshot, p.Present().ControlPlanes()),
		BalancerImage: cmp.Or(p.Fleet.LoadBalancer.Image, p.wantedSettings().LoadBalancerImage, p.versions.Supply(h).BalancerImage),
	}
}

// inheritedBy takes the kubelet's settings from the node that is most like a newcomer: one of its pool, else one of its role.
func (p *planner) inheritedBy(h *survey.Host) *config.Inherited {
	peers := p.Hosts.Where(func(peer *survey.Host) bool { return p.IsMember(peer) && peer.Facts.ForPeers != nil })
	ofRole := peers.Where(func(peer *survey.Host) bool { return peer.Role == h.Role })
	ofPool := ofRole.Where(func(peer *survey.Host) bool { return peer.Pool == h.Pool })
	if likest := slices.Concat(ofPool, ofRole, peers); len(likest) > 0 {
		return likest[0].Facts.ForPeers
	}
	return nil
}

// standInStep keeps the list of a balancer that a worker has in place of another tool's proxy.
func (p *planner) standInStep(h *survey.Host) engine.Step {
	servers := steps.Backends(p.Snapshot, p.Present().ControlPlanes())
	if !h.Facts.AlsoListens || slices.Equal(servers, slices.Sorted(slices.Values(h.Facts.Backends))) {
		return engine.Step{}
	}
	return steps.Balance(agent.SetBalancer{Backends: servers})
}

// proveKubelet reads a worker's live config, which the worker itself may not.
func (own preview) proveKubelet(ctx context.Context, r *engine.Run, step engine.Step) error {
	if step.On.ControlPlane() || len(own.result.KubeletSettings) == 0 {
		return nil
	}
	found := kubelet.ProveLive(ctx, r.API(), step.On.Facts.Name, own.result.KubeletSettings).Ignoring(r.Ignored)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(found) == 0 {
		r.Note(step, "the kubelet's live config has the new settings")
	}
	for _, warning := range found.With(finding.Warning) {
		r.Warn(warning, step.On)
	}
	return found.Err()
}
