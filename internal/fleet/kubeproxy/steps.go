package kubeproxy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/steps"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/node/proxymode"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// The actions. JSON output has these names.
const (
	ActionSwitch engine.Action = "proxy-mode"
	ActionSettle engine.Action = "proxy-settle"
)

// staysUp is how long the kube-proxy of an unlisted node must run. It has no probe, and one that cannot use its mode has exited by then.
const staysUp = 5 * time.Second

// Switches reports a host that has a step for the mode, which also puts it back in service.
func (p Planner) Switches(h *survey.Host) bool {
	state, asked := p.states[h]
	if !asked {
		return false
	}
	hasCopy := p.settings == nil || proxymode.SettingsOf(p.pods[h.Facts.Name].Spec) == p.settings.Name
	return !hasCopy || state.Serving != p.mode() || len(state.Remains) > 0
}

// PlanSwitch comes before the change of settings. It starts with the nodes that kube-proxy does not serve, as after a failure.
func (p Planner) PlanSwitch(plan *engine.Plan) {
	if p.states == nil {
		return
	}
	hosts := p.hosts().Where(p.Switches)
	isUnserved := func(h *survey.Host) bool { return p.states[h].Serving == "" }
	plan.Add(hosts.Where(isUnserved), 1, p.switchStep)
	steps.InTurns(plan, p.fleet, hosts.Except(isUnserved), p.switchStep)
	if p.settings == nil {
		return
	}
	step := engine.NewStep(ActionSwitch, "see that no kube-proxy is left in another mode")
	for _, name := range p.unlisted() {
		step.Changes = append(step.Changes, engine.Change{Text: "restart kube-proxy on " + name + ", which the file does not list"})
	}
	plan.AddForCluster(step.Doing(engine.Call(p.markProved)))
}

func (p Planner) switchStep(h *survey.Host) engine.Step {
	state := p.states[h]
	step := engine.NewStep(ActionSwitch, "start kube-proxy in %s mode, prove it, and delete the other modes' rules", p.mode())
	step.Restarts, step.Returns = []string{render.KubeProxyName}, steps.OutOfService(p.fleet, h)
	renew := func(ctx context.Context, r *engine.Run, _ engine.Step) error {
		if err := p.useWanted(ctx, r.API()); err != nil {
			return err
		}
		return proxymode.Renew(ctx, r.API(), render.KubeProxyName, h.Facts.Name, state.Serving != p.mode())
	}
	settle := agent.SettleProxyMode{Wanted: p.wantedText, LeavesIPVS: state.HasIPVS && state.Serving == proxymode.IPVS && p.mode() != proxymode.IPVS}
	return step.Doing(engine.Call(renew), engine.Perform(settle))
}

// useWanted is part of each node's step, so that --hosts can try the mode on a few.
func (p Planner) useWanted(ctx context.Context, api *kube.Client) error {
	if p.settings == nil {
		return proxymode.UseStored(ctx, api, p.mode())
	}
	return proxymode.UseCopy(ctx, api, p.mode(), p.settings)
}

func (p Planner) markProved(ctx context.Context, r *engine.Run, step engine.Step) error {
	if err := p.useWanted(ctx, r.API()); err != nil {
		return err
	}
	if err := p.refuseLatecomers(ctx, r.API()); err != nil {
		return err
	}
	if err := renewOthers(ctx, r, step); err != nil {
		return err
	}
	return proxymode.MarkProved(ctx, r.API())
}

// refuseLatecomers finds a node that has joined with the old mode since the plan was made. It would get the new one unchecked and undrained.
func (p Planner) refuseLatecomers(ctx context.Context, api *kube.Client) error {
	pods, err := podsByNode(ctx, api)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		if name != "" && p.fleet.Node(name) == nil && proxymode.SettingsOf(pods[name].Spec) != p.settings.Name {
			return finding.Errorf("PlanOutdated", "the node %s has joined since the plan was made, and its kube-proxy has the old mode", name).
				Next("run the same command again, which shows a new plan")
		}
	}
	return nil
}

// PlanSettle comes after the change of settings.
func (p Planner) PlanSettle(plan *engine.Plan) {
	if p.states == nil {
		return
	}
	steps.InTurns(plan, p.fleet, p.hosts(), p.settleStep)
	finish := func(ctx context.Context, r *engine.Run, step engine.Step) error {
		if err := p.useStored(ctx, r); err != nil {
			return err
		}
		if err := renewOthers(ctx, r, step); err != nil {
			return err
		}
		return proxymode.Finish(ctx, r.API())
	}
	plan.AddForCluster(engine.NewStep(ActionSettle, "let kube-proxy's DaemonSet replace its pods by itself again").Doing(engine.Call(finish)))
}

func (p Planner) settleStep(h *survey.Host) engine.Step {
	leavesOut := p.fleet.All().Any(func(other *survey.Host) bool { return other.LeftOut })
	if leavesOut { // only a run for all hosts ends the change
		return engine.Step{}
	}
	renew := func(ctx context.Context, r *engine.Run, task *agent.SettleProxyMode) (needed bool, err error) {
		if err := p.useStored(ctx, r); err != nil {
			return false, err
		}
		if err := proxymode.Renew(ctx, r.API(), render.KubeProxyName, h.Facts.Name, false); err != nil {
			return false, err
		}
		if p.wanted.RunsFlannel() && p.fleet.Cluster.Spec.RunsFlannel() {
			task.FlannelNFTables, err = proxymode.RenewFlannel(ctx, r.API(), h.Facts.Name)
		}
		return true, err
	}
	step := engine.NewStep(ActionSettle, "have kube-proxy follow the stored config, with no interruption")
	return step.Doing(engine.PerformWith(agent.SettleProxyMode{Wanted: p.wantedText}, renew))
}

// useStored looks first, since a stored config with the old mode would take every node back.
func (p Planner) useStored(ctx context.Context, r *engine.Run) error {
	stored, err := node.StoredPatiently(ctx, r.API(), kube.RestartTimeout)
	if err != nil {
		return err
	}
	if proxymode.Of(&config.Spec{KubeProxy: config.ParseDocument([]byte(stored.KubeProxy))}) != p.mode() {
		return finding.Errorf(proxymode.Finding, "the cluster has not stored kube-proxy's new mode").Next("run the same command again")
	}
	return proxymode.UseStored(ctx, r.API(), p.mode())
}

// renewOthers replaces the pods that no host's step has: on nodes that the file does not list, or that have joined meanwhile.
// A node that is down is not waited for. It gets its new pod when it is back.
func renewOthers(ctx context.Context, r *engine.Run, step engine.Step) error {
	api := r.API()
	set, err := kube.Find[appsv1.DaemonSet](ctx, api, proxymode.SetPath())
	if err != nil || set == nil {
		return err
	}
	pods, err := podsByNode(ctx, api)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		pod := pods[name]
		if proxymode.SettingsOf(pod.Spec) == proxymode.SettingsOf(set.Spec.Template.Spec) {
			continue
		}
		if err := api.Discard(ctx, kube.Pods.System().Named(pod.Name)); err != nil {
			return err
		}
		its, err := kube.Find[corev1.Node](ctx, api, kube.Nodes.Named(name))
		if err != nil {
			return err
		}
		if !isHeard(its) {
			continue
		}
		r.Note(step, "restarting kube-proxy on "+name)
		if err := proxymode.Renew(ctx, api, render.KubeProxyName, name, false); err != nil {
			return err
		}
		if err := awaitRunning(ctx, api, name); err != nil {
			return err
		}
	}
	return nil
}

// awaitRunning is all the proof that the API alone can give.
func awaitRunning(ctx context.Context, api *kube.Client, name string) error {
	var since time.Time
	err := wait.Every(time.Second).Until(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		pods, err := kube.List[corev1.Pod](ctx, api, proxymode.Pods(render.KubeProxyName).Where("spec.nodeName="+name))
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(pods, runsSinceItsStart) {
			since = time.Time{}
			return errors.New("its pod has not stayed up")
		}
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) < staysUp {
			return errors.New("its pod has only just started")
		}
		return nil
	})
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return finding.Errorf(proxymode.Finding, "the new kube-proxy does not run on %s", name).Quoting(err.Error()).
		Next("see its log; then run the same command again, or apply the file with the mode as it was, which takes the change back")
}

func runsSinceItsStart(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil && status.RestartCount == 0
	})
}
