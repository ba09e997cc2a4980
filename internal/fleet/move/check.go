package move

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/node"
	"slipway/internal/wait"
)

const (
	// Finding names what stands in the way of a move. No flag lifts it.
	Finding = string(condition.AddressChange)
	// These two can be ignored.
	unlistedFinding  = "FleetUnlisted"
	unreachedFinding = "AddressUnreached"
)

// check says what speaks against the moves, the later ones included. It asks no host.
func (p *Planner) check(ignored []string) (found finding.List) {
	if p.All().Any(func(h *survey.Host) bool { return h.LeftOut }) {
		whole := finding.Errorf(Finding, "--hosts and --pool leave hosts out, and every host must follow a change of addresses").
			Next("run `slipway apply` for the whole fleet; to move only some hosts, change only their lines")
		return finding.List{whole}
	}
	for _, h := range p.Placed() {
		if problem, remedy := p.obstacleOf(h); problem != "" {
			found = append(found, survey.About(finding.Errorf(Finding, "%s", problem).At(h.Place).Next("%s", remedy), h))
		}
	}
	if half := p.MidMove(); !p.rescue && len(half) > 0 && p.serversMove() {
		found = append(found, finding.Errorf(Finding, "etcd is on its way to other hosts, which is unfinished on %s", half.Labels()).
			Next("put the old addresses back in the file, finish that with `slipway apply`, and change them afterwards"))
	}
	return append(found, p.checkUnlisted().Ignoring(ignored)...)
}

// obstacleOf is empty for a host that can take its address.
func (p *Planner) obstacleOf(h *survey.Host) (problem, remedy string) {
	from, to := h.Facts.Address, h.Facts.Wanted
	has := strings.Join(h.Facts.OwnAddresses, ", ")
	switch {
	case h.Facts.AddressGone && !h.Moves():
		return "it no longer has " + from + " (it has: " + has + ")", "give it that address again, or set its nodeIP to one that it has"
	case p.hasStageInTheWay(h):
		return "a stage of a rotation was cut off on it", "give that stage up with `slipway abandon` there, and run the same command again"
	case !h.Moves():
		return "", ""
	case h.Facts.LacksWanted:
		return "it does not have the address " + to + " (it has: " + has + ")", "give it that address beside its old one, or correct the line"
	case strings.Contains(from, ":") != strings.Contains(to, ":") && !h.Etcd():
		return "it runs at " + from + ", and " + to + " is of another IP family", "name an address of the same family first in its nodeIP"
	case h.RunsEtcdService():
		return "its member of etcd is a service, which slipway does not change", "leave it at " + from + " until the cluster is converted"
	}
	// A line that is marked absent may lead to the same machine, at its old address.
	holds := func(other *survey.Host) bool { return other.Has(to) && other.Facts.Name != h.Facts.Name }
	if holders := p.All().Where(holds); len(holders) > 0 {
		return "it is to run at " + to + ", which " + holders.Labels() + " also has", "take the address from one of them, or correct the line"
	}
	if flag, _ := config.ArgValue(h.KubeletExtraArgs, "node-ip"); slices.Contains(strings.Split(flag, ","), from) {
		return "its kubeletExtraArgs still name " + from + " as node-ip", "take that flag out; nodeIP sets it"
	}
	if endpoint, _ := config.SplitEndpoint(p.endpoint()); endpoint == from && !p.anyServerTakes(from) {
		return "it leaves " + from + ", which is the cluster's controlPlaneEndpoint", "change that too, in the file's ClusterConfiguration"
	}
	return "", ""
}

// hasStageInTheWay reports a host that would refuse its move, since it allows one unfinished operation.
// A rotation cannot end while hosts have lost their addresses. Otherwise the move waits for it.
func (p *Planner) hasStageInTheWay(h *survey.Host) bool {
	return h.Facts.Began(node.Rotate) && (p.rescue || !p.Rotation().Underway())
}

// endpoint is the controlPlaneEndpoint that the cluster is to have. It is "" where only the hosts know it.
func (p *Planner) endpoint() string {
	switch {
	case p.Documents.Cluster != nil:
		return p.Documents.Cluster.ControlPlaneEndpoint
	case p.Answers():
		return p.Cluster.Spec.Cluster.ControlPlaneEndpoint
	}
	return ""
}

func (p *Planner) anyServerTakes(address string) bool {
	return p.nodes().ControlPlanes().Any(func(h *survey.Host) bool { return h.Facts.Destination() == address })
}

// checkUnlisted only warns in a rescue: those nodes have lost the old addresses already.
func (p *Planner) checkUnlisted() finding.List {
	var names []string
	for _, own := range p.Unlisted() {
		names = append(names, own.Name)
	}
	if names == nil || !p.turn.ControlPlanes().Any((*survey.Host).Moves) {
		return nil
	}
	left := finding.List{finding.Errorf(unlistedFinding, "these nodes are not in the file, and would not follow the control planes: %s", strings.Join(names, ", ")).
		Next("list them in the file; or add --ignore-preflight-errors=%s, and change them by hand before the old addresses go", unlistedFinding)}
	if p.rescue {
		left[0].Severity, left[0].Remedy = finding.Warning, "list them, and run `slipway apply` again"
	}
	return left
}

const (
	kubeletPort = 10250
	// reachTimeout covers a neighbour that is slow to answer the first time.
	reachTimeout = 10 * time.Second
)

// planReaching tries each node's new address from another node, before anything depends on it.
func (p *Planner) planReaching(plan *engine.Plan) {
	plan.Add(p.nodes().Where((*survey.Host).Moves), engine.AtOnce, func(h *survey.Host) engine.Step {
		others := p.nodes().MoveToFront((*survey.Host).ControlPlane).Except(h.Is)
		if len(others) == 0 {
			return engine.Step{}
		}
		// Firewalls let only control planes in at a kubelet, and every node at an API server.
		port := kubeletPort
		if own := h.Facts.Endpoint; own != nil {
			port = int(own.BindPort)
		}
		target := net.JoinHostPort(h.Facts.Wanted, strconv.Itoa(port))
		try := func(ctx context.Context, r *engine.Run, _ engine.Step) error { return reach(ctx, r, others[0], target) }
		return engine.NewStep(ActionReach, "check that another node reaches its new address").Doing(engine.Call(try))
	})
}

func reach(ctx context.Context, r *engine.Run, from *survey.Host, target string) error {
	err := wait.Until(ctx, reachTimeout, func(ctx context.Context) error {
		conn, err := r.DialFrom(ctx, from, target)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	unreached := finding.Errorf(unreachedFinding, "%s does not reach it at %s, so it was not moved", from.Label(), target).Quoting(err.Error()).
		Next("see to the routes and the firewalls between the two networks, and run the same command again")
	return r.Judge(finding.List{unreached}.Ignoring(r.Ignored))
}

// Examine is for doctor and status. It names the hosts that are not where the file has them.
func Examine(ctx context.Context, s *survey.Snapshot) finding.List {
	found := condition.Report(s.ChangingAddresses()...)
	for _, h := range s.Placed().Where((*survey.Host).Moves).Except((*survey.Host).Displaced).Except(hasRecord) {
		waits := finding.Warnf(Finding, "it runs at %s, and the file has it at %s", h.Facts.Address, h.Facts.Wanted).At(h.Place).
			Next("run `slipway apply` while it still has both")
		found = append(found, survey.About(waits, h))
	}
	if len(found) > 0 || !s.Answers() {
		return found
	}
	behind, err := withStalePods(ctx, s)
	if err != nil {
		return finding.From(err)
	}
	if len(behind) == 0 {
		return nil
	}
	stale := finding.Errorf(Finding, "its address has changed, and pods on the host's network still use the old one").Next("run `slipway apply`")
	return finding.List{survey.About(stale, behind...)}
}
