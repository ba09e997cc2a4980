package ranges

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/service"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node/addon"
	"slipway/internal/ranges"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// The actions of a change of the pod ranges.
const (
	ActionPodRanges   engine.Action = "pod-ranges"
	ActionRemake      engine.Action = "remake"
	ActionRestartPods engine.Action = "restart-pods"
)

const (
	// networkTimeout is how long one node's flannel and pods get to start.
	networkTimeout = 4 * time.Minute
	// rolloutPerNode is how much longer a DaemonSet gets for each node, since it restarts one pod at a time.
	rolloutPerNode = 20 * time.Second
)

// ProveTraffic shows that the pods of these nodes reach each other.
type ProveTraffic func(ctx context.Context, r *engine.Run, step engine.Step, nodes []string) error

// PlanTidying comes before the settings of the last stage, after which nothing would tell that it is owed.
func (p *Pods) PlanTidying(plan *engine.Plan) {
	if p.Stage != Settle {
		return
	}
	plan.Add(p.fleet.Members(), engine.AtOnce, func(*survey.Host) engine.Step {
		return engine.NewStep(ActionPodRanges, "remove any route that is left to an old pod range").Doing(engine.Perform(agent.DropOldRoutes{Keep: p.to}))
	})
	if len(p.fleet.Cluster.Remade) > 0 {
		plan.AddForCluster(engine.NewStep(ActionPodRanges, "forget the Nodes of hosts that have left meanwhile").Doing(engine.Call(forgetRemade)))
	}
}

// Plan adds what follows the nodes' settings in a stage.
func (p *Pods) Plan(plan *engine.Plan, prove ProveTraffic) {
	plan.Commands = append(plan.Commands, condition.ChangeRanges)
	plan.AddForCluster(p.rolloutStep())
	steps.InTurns(plan, p.fleet, p.fleet.Members().Where(p.Takes), func(h *survey.Host) engine.Step { return p.nodeStep(h, prove) })
}

// PlanInPlace follows the settings of a change for which no Node is made anew. It goes before joins, since a new node may get a new part.
func (p *Pods) PlanInPlace(plan *engine.Plan) {
	if !p.from.Equal(p.to) || p.rollingOut {
		plan.AddForCluster(p.rolloutStep())
	}
}

// rolledOut are the DaemonSets whose pods have the pod ranges in their settings.
var rolledOut = []string{render.KubeProxyName, render.FlannelName}

// LookForRollout has PlanInPlace wait for a DaemonSet that an earlier run has left half way. With a node down, that would not end.
func (p *Pods) LookForRollout(ctx context.Context) finding.List {
	if !p.fleet.Cluster.Spec.RunsFlannel() || slices.ContainsFunc(p.fleet.Cluster.Nodes, func(node corev1.Node) bool { return !render.IsReady(&node) }) {
		return nil
	}
	for _, name := range rolledOut {
		set, err := kube.Find[appsv1.DaemonSet](ctx, p.fleet.Cluster.API, kube.DaemonSets.System().Named(name))
		if err != nil {
			return finding.From(err)
		}
		if set != nil && (set.Status.ObservedGeneration < set.Generation || set.Status.UpdatedNumberScheduled < set.Status.DesiredNumberScheduled) {
			p.rollingOut = true
		}
	}
	return nil
}

// rolloutStep waits until the DaemonSets have brought the stage's settings to every node.
func (p *Pods) rolloutStep() engine.Step {
	summary := "wait until every node's pod network has the range " + p.to.String()
	if p.Stage == RemakeNodes {
		summary = fmt.Sprintf("wait until every node's pod network is ready for both %s and %s", p.from, p.to)
	}
	return engine.NewStep(ActionPodRanges, "%s", summary).Doing(engine.Call(p.awaitRollout))
}

// working are the nodes that had a pod network when the plan was made. One that is half made anew may have none until its own step.
func (p *Pods) working() survey.Hosts {
	return p.fleet.Members().Where(func(h *survey.Host) bool {
		own := p.fleet.Node(h.Facts.Name)
		return render.IsReady(own) && len(render.PodRangesOf(own)) > 0 && !p.fleet.IsBeingRemade(own.Name)
	})
}

func (p *Pods) awaitRollout(ctx context.Context, r *engine.Run, step engine.Step) error {
	nodes := len(p.fleet.Cluster.Nodes)
	rollout := service.Wait{Restarted: true, Timeout: networkTimeout + time.Duration(nodes)*rolloutPerNode, What: "flannel and kube-proxy"}
	working := p.working()
	for _, name := range rolledOut {
		set := service.Workload{Name: "DaemonSet kube-system/" + name, Path: kube.DaemonSets.System().Named(name), Available: int32(len(working))}
		rollout.Workloads = append(rollout.Workloads, set)
	}
	if !finding.Ignored(r.Ignored, service.WorkloadsFinding) {
		if err := rollout.Run(ctx, r.API()); err != nil {
			return err
		}
	}
	if !p.fleet.Cluster.Spec.RunsFlannel() {
		return nil
	}
	return r.Everywhere(working, func(h *survey.Host, _ agent.Listener) error {
		return p.awaitFlannel(ctx, r, h, render.PodRangesOf(p.fleet.Node(h.Facts.Name)))
	})
}

// flannelNetworks are what flannel is to take for the cluster's ranges on a Node, in this stage.
func (p *Pods) flannelNetworks(own ranges.List) ranges.List {
	if *p.Note == (config.PodRangeChange{}) {
		return p.to
	}
	current, former := p.Note.FlannelNetworks()
	if current.Fits(own.InFamiliesOf(current)) {
		return current
	}
	return former
}

// awaitFlannel waits until a host's pods would get addresses from its Node's ranges.
func (p *Pods) awaitFlannel(ctx context.Context, r *engine.Run, h *survey.Host, own ranges.List) error {
	networks := p.flannelNetworks(own)
	err := wait.Every(time.Second).Until(ctx, networkTimeout, func(ctx context.Context) error {
		found, err := engine.Ask(ctx, r.Session, h, agent.ReadPodNetwork{}, nil)
		switch {
		case err != nil:
			return err
		case len(found.Own) == 0:
			return errors.New("it has written no CNI config")
		case !sameRanges(found.Own, own.InFamiliesOf(networks)) || !sameRanges(found.Networks, networks):
			return fmt.Errorf("it runs with %s of %s", found.Own, found.Networks)
		}
		return nil
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(addon.PodNetworkCheck, "flannel has not taken up %s of %s", own.InFamiliesOf(networks), networks).Quoting(err.Error()).
		Next("see the log of this node's pod of %s in kube-system, and run the same command again", render.FlannelName)
}

// sameRanges does not compare the order: flannel always has IPv4 first.
func sameRanges(a, b ranges.List) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(prefix netip.Prefix) bool { return !slices.Contains(b, prefix) })
}

func (p *Pods) nodeStep(h *survey.Host, prove ProveTraffic) engine.Step {
	name := h.Facts.Name
	has := render.PodRangesOf(p.fleet.Node(name))
	gets := p.allotted[name]
	if gets == nil {
		gets = has
	}
	proof := engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) error {
		return p.prove(ctx, r, step, gets, prove)
	})
	if p.Stage == RestartPods {
		step := engine.NewStep(ActionRestartPods, "restart its pods, which get addresses in %s", gets)
		return step.Doing(engine.Perform(agent.RenewPodNetwork{KeepsFlannel: true}), proof)
	}

	step := engine.NewStep(ActionRemake, "make its Node anew with %s in place of %s, and restart its pods", gets, cmp.Or(has.String(), "none"))
	if has.Equal(gets) {
		step.Summary = fmt.Sprintf("restart its pods in %s, the range of the Node that an earlier run made", gets)
	}
	step.Restarts = []string{"kubelet", "the pod network and its pods"}
	return step.Doing(
		engine.Call(func(ctx context.Context, r *engine.Run, step engine.Step) error { return p.remake(ctx, r, step, gets) }),
		engine.Perform(agent.RenewPodNetwork{}),
		proof,
		engine.Call(func(ctx context.Context, r *engine.Run, _ engine.Step) error {
			return p.record(ctx, r.API(), name, nil)
		}),
	)
}

// prove keeps a node out of service until its pods have their new addresses, and reach those of others.
func (p *Pods) prove(ctx context.Context, r *engine.Run, step engine.Step, own ranges.List, traffic ProveTraffic) error {
	name := step.On.Facts.Name
	r.Note(step, "waiting until flannel and its pods have addresses in "+own.String())
	if err := p.awaitFlannel(ctx, r, step.On, own); err != nil {
		return err
	}
	served := own.InFamiliesOf(p.flannelNetworks(own))
	err := wait.Until(ctx, networkTimeout, func(ctx context.Context) error {
		pods, err := kube.List[corev1.Pod](ctx, r.API(), kube.Pods.Where("spec.nodeName="+name))
		if at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return hasOldAddresses(pod, served) }); at >= 0 {
			return fmt.Errorf("the pod %s/%s still has the address %s", pods[at].Namespace, pods[at].Name, pods[at].Status.PodIP)
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		err = finding.Errorf(addon.PodNetworkCheck, "not all of its pods have started in %s", served).Quoting(err.Error()).
			Next("see `kubectl describe` of that pod, or delete it; then run the same command again")
	}
	if err != nil {
		return err
	}
	p.proofTurn.Lock()
	defer p.proofTurn.Unlock()
	return traffic(ctx, r, step, append(p.witnesses(step.On), name))
}

// witnesses are the first and the last of the other nodes, so that each range has one where it can.
// Only a node that is sure to be in service meanwhile can be one, which a worker is not while several take their turns at once.
func (p *Pods) witnesses(of *survey.Host) []string {
	others := p.working().MoveToFront((*survey.Host).ControlPlane).Except(of.Is).Where(func(h *survey.Host) bool {
		alongside := !h.ControlPlane() && !of.ControlPlane() && p.fleet.Fleet.Rollout.Workers > 1
		return !alongside
	})
	if len(others) == 0 {
		return nil
	}
	return slices.Compact([]string{others[0].Facts.Name, others[len(others)-1].Facts.Name})
}

// hasOldAddresses reports a pod that runs on the pod network, and whose addresses are not one in each of its node's ranges.
func hasOldAddresses(pod corev1.Pod, own ranges.List) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil
	if pod.Spec.HostNetwork || ended || len(pod.Status.PodIPs) == 0 {
		return false
	}
	return len(pod.Status.PodIPs) != len(own) || slices.ContainsFunc(pod.Status.PodIPs, func(listed corev1.PodIP) bool {
		address, _ := netip.ParseAddr(listed.IP) // the API server has checked it
		return !own.HoldsAddress(address)
	})
}
