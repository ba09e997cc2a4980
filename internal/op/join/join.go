// Package join is `join`.
package join

import (
	"context"
	"sync"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/balancer"
	"slipway/internal/node/files"
	"slipway/internal/node/harden"
	"slipway/internal/node/member"
	"slipway/internal/node/objects"
	"slipway/internal/node/pull"
	"slipway/internal/node/ready"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const (
	stepRegistries      = "preflight/cluster/registries"
	stepStore           = phasePrepare + "/store"
	phaseEtcdJoin       = "etcd-join"
	phaseWaitBootstrap  = "kubelet-wait-bootstrap"
	phaseOlderEtcdJoin  = "control-plane-join/etcd"
	phasePrepare        = "control-plane-prepare"
	phasePrepareAPIPods = phasePrepare + "/control-plane"
)

// Options are the choices of join that are not part of a config file.
type Options struct {
	node.Options
	// FromFile reports that the settings came from --config.
	FromFile bool
	// NoClusterKubeletArgs keeps the cluster-wide kubelet flags off this node.
	NoClusterKubeletArgs bool

	// The rest is what only a fleet knows.

	// Inherited makes the kubelet run as those do that another tool has set up.
	Inherited *config.Inherited
	// Backends and BalancerImage are for a worker that needs a balancer in a cluster that has none of slipway's.
	Backends      render.Backends
	BalancerImage string
	// ProveServices waits until kube-proxy serves the node.
	ProveServices bool
}

// Result says what joined.
type Result struct {
	NodeName     string `json:"nodeName"`
	ControlPlane bool   `json:"controlPlane"`
	// AlreadyDone reports a node that an earlier join had finished with the same settings.
	AlreadyDone bool `json:"alreadyDone"`
}

type run struct {
	Options
	file  *config.File
	facts config.Facts
	join  config.JoinConfiguration
	node  *node.Node
	// built is set on a node that an earlier run finished with other settings.
	built *node.State
	// api has the node's own credentials, which exist only part of the way through.
	api func() (*kube.Client, error)

	discovering sync.Mutex
	found       *foundCluster
	// downloaded are the shared files that this host lacks. They are read once, so that those which were checked are written.
	downloaded []plan.File
}

// Run adds this host to a cluster, or runs one phase of that. file.Join must be set.
func Run(ctx context.Context, file *config.File, options Options) (result Result, err error) {
	j := &run{Options: options, file: file}
	if err := j.resolve(ctx); err != nil {
		return Result{}, err
	}
	if j.node, err = node.OpenHost(ctx, options.Options, node.Join, j.join.CACertPath); err != nil {
		return Result{}, err
	}
	defer j.node.Close(&err)
	j.api = kube.Lazy(func() (*kube.Client, error) {
		return j.throughFound(kube.FromFile(node.Kubeconfig(j.facts.Layout, j.controlPlane())))
	})
	if !j.DryRun {
		j.node.Store = kube.Store{Connect: j.api, Timeout: j.join.Timeouts.KubernetesAPICall.Duration}
	}

	result = Result{NodeName: j.join.NodeRegistration.Name, ControlPlane: j.controlPlane()}
	if j.Phase == "" && !j.node.Resumed() {
		if j.built, err = node.LoadState(j.facts.Layout); err != nil {
			return result, err
		}
		if j.built != nil && len(j.differences()) == 0 {
			result.AlreadyDone = true
			return result, j.confirmDone(ctx)
		}
	}
	if err = j.node.Complete(ctx, plan.Select(j.steps(), j.selected)); err != nil {
		j.leaveNoLearner(ctx)
	}
	return result, err
}

func (j *run) resolve(ctx context.Context) error {
	asked := j.file.Join
	if err := j.RequirePrivilege(asked.NodeRegistration.IgnorePreflightErrors); err != nil {
		return err
	}
	var err error
	need := node.Need{Program: j.Program, Runtime: j.Runs(node.Preflight) || j.Runs(node.KubeletStart)}
	if j.facts, err = node.Facts(ctx, need, asked.NodeRegistration.CRISocket, asked.Patches.Dir()); err != nil {
		return err
	}
	j.facts.Inherited = j.Inherited
	// The late phases take no token: by then the node has credentials of its own.
	own := node.Kubeconfig(j.facts.Layout, asked.ControlPlane != nil)
	if j.Phase != "" && asked.Discovery == (config.Discovery{}) && host.Exists(own) {
		asked.Discovery.File = &config.FileDiscovery{KubeConfigPath: own}
	}
	var findings finding.List
	j.join, findings = j.file.JoinConfig(j.facts)
	if j.Phase == "" {
		findings = node.NeedAddress(findings)
	}
	return (&plan.Runner{Report: j.Report}).View(node.Preflight).Judge(findings)
}

func (j *run) controlPlane() bool { return j.join.ControlPlane != nil }

// steps is the whole of join. A control plane's kubelet may bootstrap through its own API server, which
// needs its own etcd: so the kubelet starts, then etcd joins, and only then is the bootstrap waited for.
func (j *run) steps() []plan.Step {
	steps := []plan.Step{
		{Name: "preflight/host", Plan: j.planHostChecks},
		{Name: "preflight/cluster", After: []string{"preflight/host"}, Plan: j.withCluster(j.planClusterChecks)},
		{Name: stepConditions, After: []string{"preflight/cluster"}, Plan: j.withCluster(j.planConditions)},
		{Name: "preflight/cluster/kernel", After: []string{"preflight/cluster"}, Plan: j.withCluster(planKernel)},
		{Name: stepKeys, After: []string{"preflight/cluster"}, Plan: j.withCluster(j.planKeys)},
		{Name: stepRegistries, After: []string{"preflight/cluster"}, Plan: j.withCluster(func(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
			return files.PlanRegistries(ctx, v, cluster.spec)
		})},
		{Name: "preflight/images", After: []string{"preflight/cluster"}, Plan: j.onControlPlane(pull.PlanControlPlane)},
		{Name: stepDownloadCerts, After: []string{"preflight/cluster"}, Plan: j.planDownloadCerts},
		{Name: phasePrepare + "/certs/policy", After: []string{"preflight/cluster"}, Plan: j.onControlPlane(harden.PlanPolicy)},
		{Name: stepSharedCerts, After: []string{phasePrepare}, Plan: j.onControlPlane(j.planSharedCerts)},
	}
	steps = append(steps, j.credentialSteps(stepSharedCerts)...)
	steps = append(steps, plan.Step{Name: stepStore, After: []string{phasePrepare}, Plan: j.onControlPlane(j.planStoreCheck)})
	steps = append(steps, plan.Step{Name: "check-etcd", After: []string{phasePrepare}, Plan: j.onControlPlane(j.planEtcdCheck)})
	pod := func(component, turn string, planner func(string) node.Planner, after ...string) plan.Step {
		return plan.Step{Name: phasePrepareAPIPods + "/" + component + "/" + turn, After: after, Plan: j.onControlPlane(planner(component))}
	}
	for _, component := range layout.APIComponents() {
		steps = append(steps, pod(component, "old", oldStaticPodPlanner, node.Preflight, "check-etcd"))
	}
	waits := j.waits()
	steps = append(steps, []plan.Step{
		{Name: "kubelet-start/balancer", After: []string{node.Preflight, phasePrepare}, Plan: j.withCluster(j.planBalancer)},
		{Name: "kubelet-start/files", After: []string{node.KubeletStart}, Plan: j.withCluster(j.planKubeletFiles)},
		{Name: "kubelet-start/service", After: []string{"kubelet-start/files"}, Plan: j.withCluster(j.planKubeletRestart)},
		waits.Step(diagnose.Kubelet, node.KubeletStart),
		{Name: phaseEtcdJoin + "/add", After: []string{ready.Phase(diagnose.Kubelet)}, Plan: plan.Then(j.joiningEtcd(member.PlanJoin), j.withLearner((*etcd.Client).AwaitStarted))},
		{Name: phaseEtcdJoin + "/promote", After: []string{phaseEtcdJoin}, Plan: plan.Then(j.joiningEtcd(member.PlanStalledLearner), j.withLearner((*etcd.Client).Promote))},
		waits.Step(layout.Etcd, phaseEtcdJoin),
	}...)
	// An API server that finds no etcd exits, and the kubelet then holds it back for ten seconds or more.
	for _, component := range layout.APIComponents() {
		steps = append(steps, pod(component, "new", staticpod.Planner, phaseEtcdJoin), waits.Step(component, phasePrepareAPIPods+"/"+component))
	}
	steps = append(steps, []plan.Step{
		{Name: stepAPIServing, After: []string{phasePrepareAPIPods}, Wait: j.waitLocalAPI},
		{Name: phaseWaitBootstrap + "/retry", After: []string{stepAPIServing}, Plan: j.onControlPlane(planBootstrapRetry)},
		{Name: phaseWaitBootstrap + "/balancer", After: []string{ready.Phase(diagnose.Kubelet)}, Wait: j.waitBalancer},
		{Name: phaseWaitBootstrap + "/wait", After: []string{phaseWaitBootstrap}, Wait: j.waitCertificate},
		{Name: phaseWaitBootstrap + "/register", After: []string{phaseWaitBootstrap}, Plan: j.withCluster(j.planRegistrationRetry), Wait: j.waitRegistered},
		{Name: phaseWaitBootstrap + "/tidy", After: []string{phaseWaitBootstrap}, Plan: j.withCluster(j.planAfterBootstrap)},
		{Name: "control-plane-join/mark-control-plane/node", After: []string{phaseWaitBootstrap, ready.Phase(layout.APIServer)}, Wait: j.waitControlPlaneRegistered},
		{Name: "control-plane-join/mark-control-plane/mark", After: []string{"control-plane-join"}, Plan: j.onControlPlane(objects.PlanControlPlaneMark)},
		{Name: "control-plane-join/mark-control-plane/balancer", After: []string{"control-plane-join"}, Plan: j.onControlPlane(balancer.PlanEnlist)},
	}...)
	for _, step := range harden.Steps(waits.Spec) {
		steps = plan.Last(steps, step)
	}
	steps = plan.Last(steps, plan.Step{Name: "pod-network", Wait: func(ctx context.Context, v plan.View) error {
		cluster, err := j.cluster(ctx, v)
		if err != nil {
			return err
		}
		return addon.WaitPodNetwork(ctx, v, cluster.spec)
	}})
	steps = plan.Last(steps, plan.Step{Name: stepServices, Wait: j.waitServices})
	return plan.Last(plan.Last(steps, waits.Steady()), plan.Step{Name: node.Finish, Plan: j.withCluster(j.planFinish)})
}

// selected covers what moved between phases when etcd-join and kubelet-wait-bootstrap came.
func (j *run) selected(step string) bool {
	switch {
	case step == node.Finish:
		return j.Phase == "" && !j.DryRun
	case step == stepConditions || step == stepKeys:
		return j.guardSelected(step)
	case step == stepStore:
		return j.Phase == "" && !j.DryRun && j.Runs(node.Preflight)
	case step == stepDownloadCerts:
		return j.controlPlane() && j.Runs(step)
	case step == stepRegistries:
		return j.Runs(node.Preflight) || j.Runs(node.KubeletStart)
	case step == "pod-network" || step == stepServices || plan.Under(step, harden.Phase):
		return j.Phase == "" && j.Runs(node.KubeletStart)
	case step == "check-etcd":
		return j.Runs(step) && j.selected(phaseEtcdJoin) && j.Phase == "" || j.Phase == step
	case plan.Under(step, phaseEtcdJoin) && j.Phase != "":
		return j.Runs(step) || j.Runs(phaseOlderEtcdJoin)
	case plan.Under(step, phaseWaitBootstrap) && j.Phase == node.KubeletStart:
		return !j.controlPlane()
	}
	return j.Runs(step)
}

func (j *run) waits() ready.Waits {
	return ready.Waits{
		Node: j.node,
		Spec: func(ctx context.Context, v plan.View) (*config.Spec, error) {
			cluster, err := j.cluster(ctx, v)
			return cluster.spec, err
		},
		Skipped: func(component string) bool {
			if component == layout.Etcd {
				return j.Phase == "" && (!j.Runs(phaseEtcdJoin) || !j.joinsEtcd(j.found.spec))
			}
			return j.Phase == "" && !j.Runs(phasePrepareAPIPods)
		},
	}
}
