// Package convert is the part of a fleet's apply that moves a cluster over from Kubespray.
//
// Plan comes first: it marks the control planes, gives each node a balancer, and moves the kubelets and etcd.
// The ordinary plan then stores the file's config, and sends everything to the balancers. Finish ends that plan.
package convert

import (
	"context"
	"sync"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/takeover"
	"slipway/internal/fleet/upgrade"
	"slipway/internal/node"
)

// The actions of a conversion's own steps.
const (
	actionConvert engine.Action = "convert"
	actionKubelet engine.Action = "convert-kubelet"
	actionProxy   engine.Action = "remove-proxy"
)

// Conversion is a fleet, and where its file leads.
type Conversion struct {
	*survey.Snapshot
	Goal *upgrade.Planner
	// BalancerImage is empty for the default.
	BalancerImage string
}

func (c Conversion) balanced() bool {
	return c.Goal.Cluster.ControlPlaneEndpoint == config.BalancerEndpoint
}

func needsKubelet(h *survey.Host) bool {
	return h.HasPart(condition.OtherKubelet, condition.Kubespray) || h.Facts.Began(node.Convert)
}

func hasTimer(h *survey.Host) bool { return h.HasPart(condition.RenewalTimer, condition.Kubespray) }

// losesProxy is false under a file that names another endpoint than the balancers'.
func (c Conversion) losesProxy(h *survey.Host) bool {
	return c.balanced() && h.HasPart(condition.LocalProxy, condition.Kubespray)
}

// hasWork reports a part that the file takes from Kubespray.
func (c Conversion) hasWork() bool {
	return takeover.Needed(c.Snapshot, c.Goal.Cluster) ||
		c.Members().Any(func(h *survey.Host) bool { return needsKubelet(h) || hasTimer(h) || c.losesProxy(h) })
}

// Plan is what must be done before the ordinary plan can be made. It is empty once that is done, and for a file that converts nothing.
func (c Conversion) Plan(ctx context.Context, session *engine.Session) (engine.Plan, error) {
	plan := engine.Plan{Partial: true}
	asked := c.Fleet.ConvertFrom != ""
	switch {
	case !asked && c.Converting():
		return plan, otherFile(c.Fleet.File)
	case !asked || !c.Answers() || !c.hasWork() && !c.Converting():
		return plan, nil
	}
	// A member that was left half way may be down, and comes before all else.
	if resumed := takeover.Resume(c.Snapshot, c.Goal.Documents); !resumed.Empty() {
		return resumed, nil
	}
	if err := session.Judge(c.check()); err != nil || !c.hasWork() {
		return plan, err
	}
	unbalanced := c.Members().Where(func(h *survey.Host) bool { return c.balanced() && len(h.Facts.Backends) == 0 })
	if err := c.checkBalancerImage(ctx, session, unbalanced); err != nil {
		return plan, err
	}
	previews, err := c.previewKubelets(ctx, session)
	if err != nil {
		return plan, err
	}
	if err := c.checkSettings(ctx, session); err != nil {
		return plan, err
	}
	etcd, err := takeover.Plan(ctx, session, c.Snapshot, c.Goal)
	if err != nil {
		return plan, err
	}

	c.planBeginning(&plan)
	plan.Add(unbalanced.Where(c.bundleGivesImage), engine.AtOnce, c.Goal.ImagesStep)
	balance := steps.Balance(agent.SetBalancer{Backends: steps.Backends(c.Snapshot, c.Members().ControlPlanes()), Image: c.BalancerImage})
	plan.Add(unbalanced, engine.AtOnce, func(*survey.Host) engine.Step { return balance })
	if len(previews) > 0 || !etcd.Empty() {
		steps.InTurns(&plan, c.Snapshot, c.Members(), func(h *survey.Host) engine.Step { return c.kubeletStep(h, previews[h]) })
	}
	plan.Stages = append(plan.Stages, etcd.Stages...)
	return plan, nil
}

// planBeginning says in the plan what the operator gives up by agreeing to it.
func (c Conversion) planBeginning(plan *engine.Plan) {
	controlPlanes := c.Members().ControlPlanes()
	if !c.Converting() {
		first := markStep(controlPlanes[0])
		first.Summary += "; until this step, Kubespray can take the cluster back"
		first.Irreversible = "leaving Kubespray, whose playbooks must not run on this cluster again"
		first.Changes = append(first.Changes, engine.Change{Text: "a second plan follows this one, and stores the file's config"})
		if c.balanced() {
			first.Changes = append(first.Changes, engine.Change{Text: "that plan sends the kubelets and kube-proxy to the balancers, and removes Kubespray's proxies"})
		}
		first.Changes = append(first.Changes, engine.Change{Text: "the DNS, the pod network and the other add-ons stay as they are"})
		plan.AddOn(controlPlanes[0], first)
		controlPlanes = controlPlanes[1:]
	}
	plan.Add(controlPlanes.Where(func(h *survey.Host) bool { return !h.Facts.Converting || hasTimer(h) }), engine.AtOnce, markStep)
}

func markStep(h *survey.Host) engine.Step {
	step := engine.NewStep(actionConvert, "begin the conversion").Doing(engine.Perform(agent.MarkConversion{}))
	if hasTimer(h) {
		step.Changes = []engine.Change{{Text: "turn Kubespray's renewal timer off"}}
	}
	return step
}

func (c Conversion) kubeletTask(h *survey.Host) agent.MoveKubelet {
	return agent.MoveKubelet{Config: c.Goal.Documents.WithFiles(h), Stored: c.Cluster.Stored}
}

// previewKubelets has an entry for each host whose kubelet is to be moved.
func (c Conversion) previewKubelets(ctx context.Context, session *engine.Session) (map[*survey.Host][]engine.Change, error) {
	var mu sync.Mutex
	previews := map[*survey.Host][]engine.Change{}
	return previews, session.Everywhere(c.Members().Where(needsKubelet), func(h *survey.Host, listen agent.Listener) error {
		var changes []engine.Change
		_, err := engine.Ask(ctx, session, h, agent.PreviewConversion{Move: c.kubeletTask(h)}, engine.Collect(&changes, listen))
		mu.Lock()
		defer mu.Unlock()
		previews[h] = changes
		return err
	})
}

// kubeletStep also puts back a node that an earlier run has moved and left cordoned, before the next is drained.
func (c Conversion) kubeletStep(h *survey.Host, changes []engine.Change) engine.Step {
	if !needsKubelet(h) {
		return steps.LeftOver(c.Snapshot, h)
	}
	step := engine.NewStep(actionKubelet, "move the kubelet to the usual files and unit")
	step.Changes = changes
	return step.Doing(engine.Perform(c.kubeletTask(h)))
}

// Finish adds the end of a conversion that is under way to the ordinary plan. What the file asks beyond the conversion has a plan after it.
func (c Conversion) Finish(plan *engine.Plan) {
	if plan.Partial {
		return
	}
	plan.Partial = true
	proxied := c.Members().Where(c.losesProxy)
	if len(proxied) > 0 {
		plan.AddForCluster(awaitKubeProxy(len(c.Cluster.Nodes)))
	}
	plan.Add(proxied, engine.AtOnce, func(*survey.Host) engine.Step {
		return engine.NewStep(actionProxy, "remove Kubespray's proxy, once nothing dials it").Doing(engine.Perform(agent.RemoveProxy{}))
	})
	plan.Add(c.Members().Where(func(h *survey.Host) bool { return h.Facts.Converting }), engine.AtOnce, func(*survey.Host) engine.Step {
		return engine.NewStep(actionConvert, "note that the conversion is complete").Doing(engine.Perform(agent.MarkConversion{Done: true}))
	})
}
