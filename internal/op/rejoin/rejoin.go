// Package rejoin replaces a control plane's etcd member after the cluster was recovered from another one.
// The node keeps its keys, its manifests, its stage of a rotation, its trial and its Node.
package rejoin

import (
	"context"
	"os"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/member"
	"slipway/internal/node/ready"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

// Options say which etcd to join.
type Options struct {
	Options node.Options
	// ClientURLs are those of the recovered cluster's members.
	ClientURLs []string
}

type run struct {
	node *node.Node
	spec *config.Spec
	etcd *etcd.Client
}

// Run joins a node that has left to the recovered etcd, and starts its control plane. It also follows a Leave that was cut off.
// It changes nothing on a node that is not Waiting.
func Run(ctx context.Context, options Options) (err error) {
	n, err := open(ctx, options.Options)
	if err != nil {
		return err
	}
	defer n.Close(&err)
	if !Waiting(n.Facts.Layout) {
		return nil
	}
	r, err := connect(ctx, n, options.ClientURLs)
	if err != nil {
		return err
	}
	if err := r.settleLeave(ctx); err != nil {
		return err
	}
	if err := n.Complete(ctx, r.steps()); err != nil {
		r.leaveNoLearner(ctx)
		return err
	}
	return removeMarker(n)
}

// settleLeave finishes a Leave that was cut off. If the old cluster has its quorum back meanwhile, that may hang on this member,
// so the Leave is taken back for as long as the data is there.
func (r *run) settleLeave(ctx context.Context) error {
	v := r.node.View(phaseLeave)
	if !v.Owed(leaving) {
		return nil
	}
	joiner, err := member.Returning(v, r.spec, r.etcd)
	if err != nil {
		return err
	}
	votes, err := joiner.StillVotes(ctx)
	if err != nil {
		return err
	}
	if !votes {
		return leave(ctx, r.node)
	}
	return r.node.Run(ctx, plan.InOrder([]plan.Step{
		{Name: phaseLeave + "/release", Plan: r.planRelease(layout.StaticPods()...)},
		{Name: phaseLeave + "/end", Plan: plan.Always(plan.Action{Settles: leaving})},
	}))
}

// connect reads the stored config from the recovered etcd, since this node has no API server to ask.
func connect(ctx context.Context, n *node.Node, clientURLs []string) (*run, error) {
	l := n.Facts.Layout
	credentials, err := etcd.StackedFiles(node.CertificatesDir(l)).Load(os.ReadFile)
	if err != nil {
		return nil, etcd.Unreachable(err)
	}
	r := &run{node: n, etcd: etcd.New(clientURLs, credentials)}
	var reader *kube.Client
	err = wait.Until(ctx, answerTimeout, func(ctx context.Context) (err error) {
		reader, err = etcd.ConfigReader(node.EtcdPrefix(plan.Disk(), l), func(prefixes []string) (etcd.Values, error) {
			return r.etcd.Range(ctx, prefixes)
		})
		return err
	})
	if err != nil {
		return nil, etcd.Unreachable(err)
	}
	stored, err := node.Stored(ctx, reader)
	if err != nil {
		return nil, err
	}
	r.spec, err = n.Spec(stored)
	if err != nil {
		return nil, err
	}
	if !n.DryRun {
		n.Store = kube.Store{Connect: r.api, Timeout: r.spec.APITimeout()}
	}
	return r, nil
}

const (
	// answerTimeout covers an election in the recovered cluster.
	answerTimeout = 30 * time.Second
	// cleanupTimeout is how long a failed run may take to remove its learner.
	cleanupTimeout = 20 * time.Second
)

// steps is the whole of Run. Each component starts only once those that it needs are healthy, since it would exit without them.
func (r *run) steps() []plan.Step {
	waits := ready.For(r.node, r.spec)
	healthy := func(component string) plan.Step {
		return plan.Step{Name: ready.Phase(component), Wait: func(ctx context.Context, v plan.View) error {
			return r.waitHealthy(ctx, v, component)
		}}
	}
	return plan.InOrder([]plan.Step{
		{Name: node.Preflight, Plan: r.joining(planCheck)},
		{Name: node.KubeletStart, Plan: r.planKubeletRunning},
		waits.Step(diagnose.Kubelet, node.KubeletStart),
		{Name: "etcd-join/add", Plan: r.joining((*member.Joiner).Plan), Wait: r.advance((*etcd.Client).AwaitStarted)},
		{Name: "etcd-join/promote", Plan: plan.Then(r.joining((*member.Joiner).PlanStalled), r.advance((*etcd.Client).Promote))},
		{Name: "etcd-join/record", Plan: r.planRecord},
		healthy(layout.Etcd),
		{Name: node.PodPhase(layout.APIServer), Plan: r.planRelease(layout.APIServer)},
		healthy(layout.APIServer),
		{Name: "control-plane/clients", Plan: r.planRelease(layout.APIClients()...)},
		{Name: "kubelet-restart/service", Plan: r.planKubeletRestart},
		{Name: "kubelet-restart/wait", Wait: r.waitRegistered},
		healthy(layout.ControllerManager),
		healthy(layout.Scheduler),
		{Name: "mark-control-plane/socket", Plan: r.planSocket},
		{Name: "mark-control-plane/mark", Plan: r.planMark},
		{Name: "mark-control-plane/balancer", Plan: plan.With(r.spec, balancer.PlanEnlist)},
		waits.Steady(),
	})
}

func (r *run) api() (*kube.Client, error) {
	return node.Connect(r.spec.Layout.Kubeconfig(layout.AdminConf), &r.spec.Endpoint)
}

// watcher passes over the components that are still held.
func (r *run) watcher(v plan.View) diagnose.Watcher {
	watcher := r.node.Watcher(v, r.spec)
	for _, component := range layout.StaticPods() {
		if staticpod.Held(node.Manifest(v, r.spec.Layout, component)) {
			watcher.Ignore = append(watcher.Ignore, component)
		}
	}
	return watcher
}

func (r *run) waitHealthy(ctx context.Context, v plan.View, component string) error {
	if err := r.watcher(v).Component(ctx, component); err != nil {
		return err
	}
	v.Notef("%s is healthy", component)
	return nil
}

func (r *run) planRelease(components ...string) plan.Planner {
	return func(_ context.Context, v plan.View) (changes []plan.Change, err error) {
		for _, component := range components {
			release, err := staticpod.PlanRelease(v, r.spec.Layout, component)
			if err != nil {
				return nil, err
			}
			changes = append(changes, release...)
		}
		return changes, nil
	}
}

func (r *run) planKubeletRunning(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return kubelet.PlanRestart(ctx, v, r.spec, false)
}

// leaveNoLearner runs after a failure: etcd allows one learner, so ours would block the other control planes.
func (r *run) leaveNoLearner(ctx context.Context) {
	const step = "etcd-join/drop"
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := r.node.Run(ctx, []plan.Step{{Name: step, Plan: r.joining((*member.Joiner).PlanDrop)}}); err != nil {
		r.node.View(step).Warn(finding.Warnf("EtcdLearner", "could not check that etcd holds no learner for this node").
			Quoting(err.Error()).Next("run the same command again"))
	}
}
