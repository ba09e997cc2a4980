// Package rejoin is the part of a control plane or an etcd host in a recovery. It stops the host's programs, and replaces its member
// or makes that the whole of etcd. The host keeps its keys, its manifests, its stage of a rotation, its trial and its Node.
package rejoin

import (
	"context"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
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
	// Servers are what an API server that dials other hosts is to dial, and what the cluster stores for etcd hosts. With none, both stay.
	Servers []string
}

type run struct {
	node *node.Node
	spec *config.Spec
	etcd *etcd.Client
	// stored is the recovered cluster's config, and servers are Options.Servers.
	stored  config.Stored
	servers []string
	// storesEtcdHosts reports that the stored config has etcd on hosts of its own.
	storesEtcdHosts bool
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
	r.servers = options.Servers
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
	if !hasMember(v, r.spec.Layout) {
		return leave(ctx, r.node)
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
		{Name: phaseLeave + "/release", Plan: r.planRelease(r.spec.Components()...)},
		{Name: phaseLeave + "/end", Plan: plan.Always(plan.Action{Settles: leaving})},
	}))
}

// connect reads the stored config from the recovered etcd, since this node has no API server to ask.
func connect(ctx context.Context, n *node.Node, clientURLs []string) (r *run, err error) {
	v, l := plan.Disk(), n.Facts.Layout
	r = &run{node: n}
	if r.etcd, err = dial(v, l, clientURLs); err != nil {
		return nil, etcd.Unreachable(err)
	}
	if n.EtcdHost != nil {
		r.spec, err = n.SpecOnDisk()
		return r, err
	}
	err = wait.Until(ctx, answerTimeout, func(ctx context.Context) (err error) {
		r.stored, err = node.StoredInEtcd(ctx, node.EtcdPrefix(v, l), r.etcd.Range)
		return err
	})
	if err != nil {
		return nil, etcd.Unreachable(err)
	}
	if r.spec, err = n.Spec(r.stored); err != nil {
		return nil, err
	}
	r.storesEtcdHosts = r.spec.HostedEtcd()
	switch {
	case hasMember(v, l): // in the middle of a move, the stored config may call etcd external
		r.spec = r.spec.WithEtcdAt(nil)
	case !r.spec.ExternalEtcd():
		return nil, finding.Errorf(etcd.QuorumFinding, "it has no etcd member, and since a restore each control plane needs one").
			Next("run `%s reset` there, and then the same command again", r.spec.Program)
	}
	if !n.DryRun {
		n.Store = kube.Store{Connect: r.api, Timeout: r.spec.APITimeout()}
	}
	return r, nil
}

// dial uses the certificate that goes with the host's member, or else its API server's.
func dial(v plan.View, l layout.Layout, clientURLs []string) (*etcd.Client, error) {
	if server := node.Manifest(v, l, layout.APIServer); server != nil && !hasMember(v, l) {
		return etcd.ForAPIServer(v.ReadFile, member.Dialling(server, clientURLs))
	}
	credentials, err := etcd.StackedFiles(node.CertificatesDir(l)).Load(v.ReadFile)
	return etcd.New(clientURLs, credentials), err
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
	kubeletRuns := []plan.Step{{Name: node.KubeletStart, Plan: r.planKubeletRunning}, waits.Step(diagnose.Kubelet, node.KubeletStart)}
	steady := []plan.Step{waits.Steady()}
	server := slices.Concat(r.serverSteps(), steady)
	if !host.HasAddress(r.spec.Endpoint.AdvertiseAddress) {
		server = r.movedServerSteps()
	}
	switch {
	case r.spec.EtcdHost:
		return plan.InOrder(slices.Concat(r.memberSteps(kubeletRuns), steady))
	case r.spec.ExternalEtcd():
		return plan.InOrder(slices.Concat(kubeletRuns, server))
	}
	return plan.InOrder(slices.Concat(r.memberSteps(kubeletRuns), server))
}

func (r *run) memberSteps(kubeletRuns []plan.Step) []plan.Step {
	return slices.Concat([]plan.Step{{Name: node.Preflight, Plan: r.joining(planCheck)}}, kubeletRuns, []plan.Step{
		{Name: "etcd-join/add", Plan: r.joining((*member.Joiner).Plan), Wait: r.advance((*etcd.Client).AwaitStarted)},
		{Name: "etcd-join/promote", Plan: plan.Then(r.joining((*member.Joiner).PlanStalled), r.advance((*etcd.Client).Promote))},
		{Name: "etcd-join/record", Plan: r.planRecord},
		r.healthy(layout.Etcd),
	})
}

func (r *run) serverSteps() []plan.Step {
	return []plan.Step{
		{Name: node.PodPhase(layout.APIServer), Plan: r.planServer},
		r.healthy(layout.APIServer),
		{Name: "upload-config", Plan: r.planStoredServers},
		{Name: "control-plane/clients", Plan: r.planRelease(layout.APIClients()...)},
		{Name: "kubelet-restart/service", Plan: r.planKubeletRestart},
		{Name: "kubelet-restart/wait", Wait: r.waitRegistered},
		r.healthy(layout.ControllerManager),
		r.healthy(layout.Scheduler),
		{Name: "mark-control-plane/socket", Plan: r.planSocket},
		{Name: "mark-control-plane/mark", Plan: r.planMark},
		{Name: "mark-control-plane/balancer", Plan: plan.With(r.spec, balancer.PlanEnlist)},
	}
}

// movedServerSteps wait for nothing. The host has lost its address, so its control plane works only once apply has moved it.
func (r *run) movedServerSteps() []plan.Step {
	return []plan.Step{
		{Name: node.PodPhase(layout.APIServer), Plan: r.planServer},
		{Name: "control-plane/clients", Plan: r.planRelease(layout.APIClients()...)},
	}
}

func (r *run) healthy(component string) plan.Step {
	return plan.Step{Name: ready.Phase(component), Wait: func(ctx context.Context, v plan.View) error {
		return r.waitHealthy(ctx, v, component)
	}}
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
	if r.spec.ExternalEtcd() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := r.node.Run(ctx, []plan.Step{{Name: step, Plan: r.joining((*member.Joiner).PlanDrop)}}); err != nil {
		r.node.View(step).Warn(finding.Warnf("EtcdLearner", "could not check that etcd holds no learner for this node").
			Quoting(err.Error()).Next("run the same command again"))
	}
}
