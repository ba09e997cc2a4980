package apply

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/node"
	"slipway/internal/render"
)

// firewallsAtOnce is high because the work is all on the hosts, and disturbs nothing.
const firewallsAtOnce = 128

// OpenFirewalls plans the rules that the cluster's nodes lack, for another verb whose work needs them.
func OpenFirewalls(ctx context.Context, session *engine.Session, s *survey.Snapshot) (engine.Plan, error) {
	p := &planner{Snapshot: s, versions: &upgrade.Planner{Documents: steps.Documents{Fleet: s.Fleet}}}
	var plan engine.Plan
	hosts := append(p.Members(), p.runningEtcdHosts()...)
	err := p.previewFirewalls(ctx, session, hosts)
	p.planOpening(&plan, hosts)
	return plan, err
}

// firewalled are the hosts whose firewalls apply looks after.
func (p *planner) firewalled() survey.Hosts {
	// An etcd host that is to leave first works with the members that take its place.
	hosts := append(p.presentOrUnused(), p.runningEtcdHosts().Where((*survey.Host).Absent)...)
	if len(p.Newcomers()) > 0 || p.etcd.Moves() { // a node that is to leave still works with its replacement, and with new members
		hosts = append(hosts, p.stillWorking().Where(p.IsMember)...)
	}
	return hosts
}

func (p *planner) presentOrUnused() survey.Hosts {
	return append(p.All().Where((*survey.Host).Present), p.All().Where(isUnused)...)
}

func (p *planner) runningEtcdHosts() survey.Hosts { return p.EtcdHosts.Where(p.IsEtcdHost) }

// stillWorking are the leaving hosts that the cluster has not forgotten. Any other would register again, if it were let in.
func (p *planner) stillWorking() survey.Hosts {
	return p.leaving().Where(func(h *survey.Host) bool {
		own, member := p.Remains(h)
		return own != nil || member != nil || !p.Answers()
	})
}

// previewFirewalls asks those of the hosts that have a firewall. With no API it asks only for what may bring that back.
func (p *planner) previewFirewalls(ctx context.Context, session *engine.Session, hosts survey.Hosts) error {
	silent := p.Cluster != nil && !p.Answers()
	if silent {
		hosts = append(p.Serving(), p.runningEtcdHosts()...)
	}
	p.firewalls = map[*survey.Host]agent.FirewallPlan{}
	hosts = hosts.Where(func(h *survey.Host) bool { return h.Facts.Firewall })
	if len(hosts) == 0 {
		return nil
	}
	if len(p.Newcomers()) > 0 {
		p.warnOfUnlisted(session)
	}

	present := p.All().Where((*survey.Host).Present)
	query := agent.PreviewFirewall{Peers: p.peers(present), OnlyControlPlane: silent}
	query.Meanwhile = p.peers(slices.Concat(present, p.stillWorking(), p.runningEtcdHosts()))
	if p.Answers() {
		query.Stored = p.Cluster.Stored
	}
	var mu sync.Mutex
	return session.Everywhere(hosts, func(h *survey.Host, listen agent.Listener) error {
		own := query
		own.Joined, own.Leaving, own.Gone = h.Facts.Joined, h.Absent(), isUnused(h)
		own.Founder = h.Is(p.Founder())
		if h.Etcd() && (silent || p.etcd == nil) { // this run changes no setting of its member
			own.Leaving = true
		}
		own.Config = p.documents().WithFiles(h)
		if !own.Leaving && !h.Facts.Joined {
			own.Newcomer = p.newcomer(h)
		}
		planned, err := engine.Ask(ctx, session, h, own, listen)
		mu.Lock()
		defer mu.Unlock()
		p.firewalls[h] = planned
		return err
	})
}

// isUnused reports an absent host that is in no cluster. It has rules if a run opened its firewall, and never joined it.
func isUnused(h *survey.Host) bool {
	return h.Absent() && h.Reachable() && !h.Facts.Joined && len(h.Facts.Cluster.CAs) == 0 && len(h.Facts.Unfinished) == 0
}

func (p *planner) warnOfUnlisted(session *engine.Session) {
	var names []string
	for _, own := range p.Unlisted() {
		names = append(names, own.Name)
	}
	if len(names) == 0 {
		return
	}
	session.Warn(finding.Warnf(firewall.Finding, "this run cannot open a firewall on these nodes to the hosts that join").Quoting(names...).
		Next("once they are in the file and answer, run `slipway apply`"))
}

// peers has these hosts, and the Nodes and etcd's members for which no host stands: those that the file lacks, and those that a recovery goes on without.
func (p *planner) peers(hosts survey.Hosts) firewall.Peers {
	var nodes, controlPlanes, etcdHosts []netip.Addr
	add := func(isControlPlane bool, addresses ...netip.Addr) {
		nodes = append(nodes, addresses...)
		if isControlPlane {
			controlPlanes = append(controlPlanes, addresses...)
		}
	}
	for _, h := range hosts {
		if h.Etcd() {
			etcdHosts = append(etcdHosts, h.Facts.Sources...)
			continue
		}
		add(h.ControlPlane(), h.Facts.Sources...)
		if p.IsMember(h) {
			add(h.ControlPlane(), addressesOf(p.Node(h.Facts.Name))...)
		}
	}
	for _, own := range p.Unlisted() {
		add(render.IsControlPlane(own), addressesOf(&own)...)
	}
	for _, member := range p.UnlistedMembers() {
		for _, text := range survey.PeerHosts(member.Member) {
			if address, err := netip.ParseAddr(text); err == nil {
				etcdHosts = append(etcdHosts, address)
			}
		}
	}
	return firewall.Peers{Nodes: firewall.Blocks(nodes), ControlPlanes: firewall.Blocks(controlPlanes), EtcdHosts: firewall.Blocks(etcdHosts)}
}

// addressesOf are a Node's inside the cluster. flannel may tunnel from an IPv6 address that the kubelet does not report.
func addressesOf(own *corev1.Node) (addresses []netip.Addr) {
	if own == nil {
		return nil
	}
	texts := []string{own.Annotations[render.AnnotationFlannelIPv6]}
	for _, address := range own.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			texts = append(texts, address.Address)
		}
	}
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil && address.IsGlobalUnicast() && address.Zone() == "" {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses
}

// planOpening comes before all else: a newcomer, a new port and a host at a new address each need it.
func (p *planner) planOpening(plan *engine.Plan, hosts survey.Hosts) {
	plan.Add(hosts, firewallsAtOnce, func(h *survey.Host) engine.Step {
		planned := p.firewalls[h]
		step := firewallStep(steps.ActionOpen, "open its firewall for the cluster", "+", planned.Add)
		for _, note := range planned.Notes {
			step.Changes = append(step.Changes, engine.Change{Text: note})
		}
		return step.Doing(engine.Perform(agent.OpenFirewall{Rules: planned.Add}))
	})
}

// planClosing comes last, when the hosts that leave have left. It waits while any host is down, whose addresses are unknown.
func (p *planner) planClosing(plan *engine.Plan) {
	if len(p.Skipped) > 0 {
		return
	}
	plan.Add(p.presentOrUnused(), firewallsAtOnce, func(h *survey.Host) engine.Step {
		rules := p.firewalls[h].Remove
		step := firewallStep(steps.ActionClose, "remove the firewall rules of slipway's that are no longer needed", "-", rules)
		return step.Doing(engine.Perform(agent.CloseFirewall{Rules: rules}))
	})
}

// firewallStep is empty without rules.
func firewallStep(action engine.Action, summary, sign string, rules []firewall.Rule) engine.Step {
	lines := firewall.Describe(rules)
	if len(lines) == 0 {
		return engine.Step{}
	}
	change := engine.Change{Text: fmt.Sprintf("%d rule(s)", len(lines)), Diff: sign + strings.Join(lines, "\n"+sign) + "\n"}
	return engine.Step{Action: action, Summary: summary, Changes: []engine.Change{change}}
}

// planWayIn opens the nodes' firewalls and does no more, after a failure that a firewall which was switched on since may explain.
func (p *planner) planWayIn(failure error) (engine.Plan, error) {
	plan := engine.Plan{Partial: true}
	if slices.ContainsFunc(finding.From(failure), func(f finding.Finding) bool { return f.Name == node.StoredConfigCheck }) {
		p.planOpening(&plan, p.Hosts.Where(p.IsMember).Where((*survey.Host).Chosen))
	}
	if plan.Empty() {
		return engine.Plan{}, failure
	}
	return plan, nil
}

// awaitAPI gives control planes that were shut off from each other the time to find a quorum.
func awaitAPI() engine.Step {
	step := engine.NewStep("wait", "wait for an API server to answer")
	return step.Doing(engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
		_ = r.Follow(ctx, r.Snapshot.Serving()[0]) // the next survey says what else is wrong
		return ctx.Err()
	}))
}
