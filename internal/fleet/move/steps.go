package move

import (
	"context"
	"slices"
	"strings"
	"sync"

	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/layout"
	"slipway/internal/op/apply"
)

// preview is what a host says that it would change.
type preview struct {
	// result has only the restarts and the hand edits of an etcd host.
	result  apply.Result
	changes []engine.Change
}

// preview asks every node: one that stays may have to follow the others to a new endpoint, or to etcd's new addresses.
func (p *Planner) preview(ctx context.Context, session *engine.Session) error {
	var mu sync.Mutex
	p.previews = map[*survey.Host]preview{}
	hosts := append(p.nodes(), p.turn.Where((*survey.Host).Etcd)...)
	return session.Everywhere(hosts, func(h *survey.Host, listen agent.Listener) error {
		own, err := p.previewHost(ctx, session, h, listen)
		mu.Lock()
		defer mu.Unlock()
		p.previews[h] = own
		return err
	})
}

func (p *Planner) previewHost(ctx context.Context, session *engine.Session, h *survey.Host, listen agent.Listener) (own preview, err error) {
	collect := engine.Collect(&own.changes, listen)
	if !h.Etcd() {
		own.result, err = engine.Ask(ctx, session, h, agent.PreviewConfigure{Config: p.configOf(h)}, collect)
		return own, err
	}
	result, err := engine.Ask(ctx, session, h, agent.PreviewEtcdHost{Configure: p.etcdHostTask(h)}, collect)
	own.result.Restarts, own.result.HandEdits = result.Restarts, result.HandEdits
	return own, err
}

// describe gives a step what its host has previewed.
func (own preview) describe(step engine.Step) engine.Step {
	if len(own.result.Restarts) > 0 {
		step.Summary += ", which restarts " + strings.Join(own.result.Restarts, ", ")
	}
	step.Changes, step.LosesEdits, step.Stores = own.changes, own.result.HandEdits, own.result.StoresConfig()
	step.Restarts = append([]string{}, own.result.Restarts...)
	return step
}

// changeStep is a node's own part: its move, or what it must change to follow the others. It is empty for a node that has none.
func (p *Planner) changeStep(h *survey.Host) engine.Step {
	own := p.previews[h]
	switch {
	case p.turn.Has(h) && (p.changes(h) || hasRecord(h) && beganChange(h)):
		return p.moveStep(h)
	case len(own.changes) == 0 && !beganChange(h):
		return engine.Step{}
	}
	task := agent.Configure{Config: p.configOf(h), Approved: &own.result}
	return own.describe(engine.NewStep(steps.ActionConfigure, "change settings")).Doing(engine.Perform(task))
}

func (p *Planner) moveStep(h *survey.Host) engine.Step {
	step := engine.NewStep(ActionMove, "move %s", route(h))
	if h.Leaves() == "" && !p.changes(h) && !beganChange(h) {
		step.Summary = "send its API server to etcd's new addresses"
	}
	own, previewed := p.previews[h]
	if previewed {
		step = own.describe(step)
	}
	arrived := slices.Equal(h.Facts.PeerURLs, []string{config.EtcdPeerURL(h.Facts.Destination())})
	keepsMember := arrived && !slices.Contains(own.result.Restarts, layout.Etcd)
	return step.Doing(engine.Perform(agent.Move{Config: p.configOf(h), From: h.Leaves(), Rescues: p.rescue, KeepsMember: keepsMember}))
}

// wholeStep moves a node and settles it, so that it goes back in service only when its pods can be reached.
func (p *Planner) wholeStep(h *survey.Host) engine.Step {
	step := p.changeStep(h)
	if !p.turn.Has(h) {
		return step
	}
	settle := p.settleStep(h)
	if step.Empty() {
		return settle
	}
	step.Changes = slices.Concat(step.Changes, settle.Changes)
	step.Restarts, step.Returns = append(step.Restarts, settle.Restarts...), settle.Returns
	return step.Doing(settle.Work...)
}

func (p *Planner) etcdHostTask(h *survey.Host) agent.ConfigureEtcdHost {
	member := p.Member(h)
	cluster := *member.Cluster
	cluster.KubernetesVersion = p.Version() // an upgrade has its own plan
	member.Kubernetes, member.Cluster = p.Version(), &cluster
	member.Host, member.Move = p.lineOf(h), p.guide()
	return agent.ConfigureEtcdHost{Member: member}
}

func (p *Planner) etcdHostStep(h *survey.Host) engine.Step {
	own, task := p.previews[h], p.etcdHostTask(h)
	task.RestartsMember = slices.Contains(own.result.Restarts, layout.Etcd) || beganChange(h)
	return own.describe(engine.NewStep(ActionMove, "move %s", route(h))).Doing(
		engine.Perform(agent.MoveEtcdHost{Configure: task, From: h.Leaves(), Rescues: p.rescue}),
		engine.Perform(agent.EndMove{}),
	)
}

func (p *Planner) serversMove() bool {
	return p.turn.Where((*survey.Host).RunsControlPlane).Any((*survey.Host).Moves)
}

// planAdmitting comes before any server moves. A host that is displaced, or half changed, gets its certificates with its move.
func (p *Planner) planAdmitting(plan *engine.Plan) {
	if !p.serversMove() {
		return
	}
	servers := append(p.Serving().Where(p.Working().Has), p.EtcdVoters()...)
	hosts := servers.Except((*survey.Host).Displaced).Except(beganChange)
	plan.Add(hosts, engine.AtOnce, func(h *survey.Host) engine.Step {
		task := agent.AdmitAddresses{Stored: p.Cluster.Stored, Coming: p.addressAfter(h), Move: p.guide()}
		return engine.NewStep(ActionAdmit, "make its certificates valid at both the old and the new addresses").Doing(engine.Perform(task))
	})
}

func (p *Planner) planBalancers(plan *engine.Plan) {
	if !p.Balanced() || !p.turn.Any((*survey.Host).ControlPlane) && len(p.Stranded()) == 0 {
		return
	}
	backends, lead := p.backends(), p.Cluster.Lead
	hosts := p.Working().Except(lead.Is).Where(func(h *survey.Host) bool {
		editsItsList := p.rescue && h.ControlPlane() && p.turn.Has(h)
		return editsItsList || !slices.Equal(slices.Sorted(slices.Values(h.Facts.Backends)), backends)
	})
	if len(hosts) == 0 && slices.Equal(slices.Sorted(slices.Values(lead.Facts.Backends)), backends) {
		return
	}
	plan.AddOn(lead, steps.Balance(agent.SetBalancer{Backends: backends, Store: true}))
	plan.Add(hosts, engine.AtOnce, func(*survey.Host) engine.Step { return steps.Balance(agent.SetBalancer{Backends: backends}) })
}
