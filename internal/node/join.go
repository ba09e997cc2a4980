package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/discovery"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/release"
)

const (
	phaseEtcdJoin       = "etcd-join"
	phaseWaitBootstrap  = "kubelet-wait-bootstrap"
	phaseOlderEtcdJoin  = "control-plane-join/etcd"
	phasePrepare        = "control-plane-prepare"
	phasePrepareAPIPods = phasePrepare + "/control-plane"
)

// JoinOptions are the choices of join that are not part of a config file.
type JoinOptions struct {
	Options
	// FromFile reports that the settings came from --config.
	FromFile bool
	// NoClusterKubeletArgs keeps the cluster-wide kubelet flags off this node.
	NoClusterKubeletArgs bool
}

// JoinResult says what joined.
type JoinResult struct {
	NodeName     string `json:"nodeName"`
	ControlPlane bool   `json:"controlPlane"`
	// AlreadyDone reports a node that an earlier join had finished with the same settings.
	AlreadyDone bool `json:"alreadyDone"`
}

type joinRun struct {
	JoinOptions
	file    *config.File
	facts   config.Facts
	join    config.JoinConfiguration
	session *session
	// built is set on a node that an earlier run finished with other settings.
	built *State
	// api has the node's own credentials, which exist only part of the way through.
	api func() (*kube.Client, error)

	finding sync.Mutex
	found   *foundCluster
}

// foundCluster is what discovery gives.
type foundCluster struct {
	bootstrap *clientcmdapi.Config
	client    *kube.Client
	spec      *config.Spec
}

// Join adds this host to a cluster, or runs one phase of that. file.Join must be set.
func Join(ctx context.Context, file *config.File, options JoinOptions) (JoinResult, error) {
	j := &joinRun{JoinOptions: options, file: file}
	if err := j.resolve(ctx); err != nil {
		return JoinResult{}, err
	}
	var err error
	if j.session, err = options.open(j.facts.Layout, "join", j.join.CACertPath); err != nil {
		return JoinResult{}, err
	}
	defer j.session.unlock()
	j.api = connector(func() (*kube.Client, error) {
		return j.throughFound(kube.FromFile(ownKubeconfig(j.facts.Layout, j.controlPlane())))
	})
	if !j.DryRun {
		j.session.Store = kube.Store{Connect: j.api, Timeout: j.join.Timeouts.KubernetesAPICall.Duration}
	}

	result := JoinResult{NodeName: j.join.NodeRegistration.Name, ControlPlane: j.controlPlane()}
	if j.Phase == "" && !j.session.resumed() {
		if j.built, err = LoadState(j.facts.Layout); err != nil {
			return result, err
		}
		if j.built != nil && len(j.differences()) == 0 {
			result.AlreadyDone = true
			return result, j.confirmDone(ctx)
		}
	}
	if err = j.session.run(ctx, plan.Select(j.steps(), j.selected)); err != nil {
		j.leaveNoLearner(ctx)
	}
	return result, err
}

func (j *joinRun) resolve(ctx context.Context) error {
	asked := j.file.Join
	if err := j.requirePrivilege(asked.NodeRegistration.IgnorePreflightErrors); err != nil {
		return err
	}
	var err error
	need := Need{Program: j.Program, Runtime: j.runs(phasePreflight) || j.runs(phaseKubeletStart)}
	if j.facts, err = Facts(ctx, need, asked.NodeRegistration.CRISocket, asked.Patches.Dir()); err != nil {
		return err
	}
	// The late phases take no token: by then the node has credentials of its own.
	own := ownKubeconfig(j.facts.Layout, asked.ControlPlane != nil)
	if j.Phase != "" && asked.Discovery == (config.Discovery{}) && exists(own) {
		asked.Discovery.File = &config.FileDiscovery{KubeConfigPath: own}
	}
	var findings finding.List
	j.join, findings = j.file.JoinConfig(j.facts)
	if j.Phase == "" {
		findings = NeedAddress(findings)
	}
	return (&plan.Runner{Report: j.Report}).View(phasePreflight).Judge(findings)
}

// ownKubeconfig has the credentials with which a node of the cluster uses the API.
func ownKubeconfig(l layout.Layout, controlPlane bool) string {
	if controlPlane {
		return l.Kubeconfig(layout.AdminConf)
	}
	return l.Kubeconfig(layout.KubeletConf)
}

func (j *joinRun) controlPlane() bool { return j.join.ControlPlane != nil }

// steps is the whole of join. A control plane's kubelet may bootstrap through its own API server, which
// needs its own etcd: so the kubelet starts, then etcd joins, and only then is the bootstrap waited for.
func (j *joinRun) steps() []plan.Step {
	steps := []plan.Step{
		{Name: "preflight/host", Plan: j.planHostChecks},
		{Name: "preflight/cluster", After: []string{"preflight/host"}, Plan: j.withCluster(j.planClusterChecks)},
		{Name: "preflight/images", After: []string{"preflight/cluster"}, Plan: j.onControlPlane(planControlPlaneImages)},
		{Name: phasePrepare + "/download-certs", After: []string{"preflight/cluster"}, Plan: j.onControlPlane(j.planDownloadCerts)},
		{Name: phasePrepare + "/certs/shared", After: []string{phasePrepare}, Plan: j.onControlPlane(planSharedCerts)},
	}
	steps = append(steps, j.credentialSteps(phasePrepare+"/certs/shared")...)
	steps = append(steps, plan.Step{Name: "check-etcd", After: []string{phasePrepare}, Plan: j.onControlPlane(j.planEtcdCheck)})
	pod := func(component, turn string, planner func(string) specPlanFunc, after ...string) plan.Step {
		return plan.Step{Name: phasePrepareAPIPods + "/" + component + "/" + turn, After: after, Plan: j.onControlPlane(planner(component))}
	}
	for _, component := range apiComponents() {
		steps = append(steps, pod(component, "old", oldStaticPodPlanner, phasePreflight, "check-etcd"))
	}
	waits := j.waits()
	steps = append(steps, []plan.Step{
		{Name: "kubelet-start/balancer", After: []string{phasePreflight, phasePrepare}, Plan: j.withCluster(j.planBalancer)},
		{Name: "kubelet-start/files", After: []string{phaseKubeletStart}, Plan: j.withCluster(j.planKubeletFiles)},
		{Name: "kubelet-start/service", After: []string{"kubelet-start/files"}, Plan: j.withCluster(j.planKubeletRestart)},
		waits.step(diagnose.Kubelet, phaseKubeletStart),
		{Name: phaseEtcdJoin + "/add", After: []string{waitPhase(diagnose.Kubelet)}, Plan: j.joiningEtcd(planEtcdJoin), Wait: j.waitLearner((*etcd.Client).AwaitStarted)},
		{Name: phaseEtcdJoin + "/promote", After: []string{phaseEtcdJoin}, Plan: j.joiningEtcd(planStalledLearner), Wait: j.waitLearner((*etcd.Client).Promote)},
		waits.step(layout.Etcd, phaseEtcdJoin),
	}...)
	// An API server that finds no etcd exits, and the kubelet then holds it back for ten seconds or more.
	for _, component := range apiComponents() {
		steps = append(steps, pod(component, "new", staticPodPlanner, phaseEtcdJoin), waits.step(component, phasePrepareAPIPods+"/"+component))
	}
	steps = append(steps, []plan.Step{
		{Name: stepAPIServing, After: []string{phasePrepareAPIPods}, Wait: j.waitLocalAPI},
		{Name: phaseWaitBootstrap + "/retry", After: []string{stepAPIServing}, Plan: j.onControlPlane(planBootstrapRetry)},
		{Name: phaseWaitBootstrap + "/balancer", After: []string{waitPhase(diagnose.Kubelet)}, Wait: j.waitBalancer},
		{Name: phaseWaitBootstrap + "/wait", After: []string{phaseWaitBootstrap}, Wait: j.waitBootstrap},
		{Name: phaseWaitBootstrap + "/tidy", After: []string{phaseWaitBootstrap}, Plan: j.withCluster(j.planAfterBootstrap)},
		{Name: "control-plane-join/mark-control-plane/node", After: []string{phaseWaitBootstrap, waitPhase(layout.APIServer)}, Wait: j.waitControlPlaneRegistered},
		{Name: "control-plane-join/mark-control-plane/mark", After: []string{"control-plane-join"}, Plan: j.onControlPlane(planControlPlaneMark)},
		{Name: "control-plane-join/mark-control-plane/balancer", After: []string{"control-plane-join"}, Plan: j.onControlPlane(planEnlist)},
	}...)
	return append(steps, finalStep(steps, j.withCluster(j.planFinish)))
}

// selected covers what moved between phases when etcd-join and kubelet-wait-bootstrap came.
func (j *joinRun) selected(step string) bool {
	switch {
	case step == stepFinish:
		return j.Phase == "" && !j.DryRun
	case step == "check-etcd":
		return j.runs(step) && j.selected(phaseEtcdJoin) && j.Phase == "" || j.Phase == step
	case plan.Under(step, phaseEtcdJoin) && j.Phase != "":
		return j.runs(step) || j.runs(phaseOlderEtcdJoin)
	case plan.Under(step, phaseWaitBootstrap) && j.Phase == phaseKubeletStart:
		return !j.controlPlane()
	}
	return j.runs(step)
}

// joinsEtcd settles what selected cannot know before discovery: which phase name joins etcd in this cluster.
func (j *joinRun) joinsEtcd(spec *config.Spec) bool {
	return j.Phase != "" || spec.Gate(release.ControlPlaneKubeletLocalMode) || j.runs(phaseOlderEtcdJoin)
}

func (j *joinRun) waits() waits {
	return waits{
		session: j.session,
		spec: func(ctx context.Context, v plan.View) (*config.Spec, error) {
			cluster, err := j.cluster(ctx, v)
			return cluster.spec, err
		},
		skipped: func(component string) bool {
			if component == layout.Etcd {
				return j.Phase == "" && (!j.runs(phaseEtcdJoin) || !j.joinsEtcd(j.found.spec))
			}
			return j.Phase == "" && !j.runs(phasePrepareAPIPods)
		},
	}
}

// cluster finds the cluster and reads its configuration, once.
func (j *joinRun) cluster(ctx context.Context, v plan.View) (foundCluster, error) {
	j.finding.Lock()
	defer j.finding.Unlock()
	if j.found == nil {
		found, err := j.discover(ctx, v)
		if err != nil {
			return foundCluster{}, err
		}
		j.found = &found
	}
	return *j.found, nil
}

func (j *joinRun) discover(ctx context.Context, v plan.View) (found foundCluster, err error) {
	found.bootstrap, err = discovery.Find(ctx, j.join.Discovery, discovery.Options{Program: j.Program, Timeout: j.join.Timeouts.Discovery.Duration, Warn: v.Warn})
	if err != nil {
		return found, err
	}
	if found.client, err = kube.FromKubeconfig(found.bootstrap); err != nil {
		return found, err
	}
	found.client = atGivenServer(ctx, found.client, j.join.Discovery)
	stored, err := storedPatiently(ctx, found.client, j.join.Timeouts.KubernetesAPICall.Duration)
	if err != nil {
		return found, err
	}
	var findings finding.List
	if found.spec, findings = j.file.JoinSpec(j.facts, stored); findings.Err() != nil {
		return found, findings.Err()
	}
	return found, inheritKubeletArgs(ctx, v, found.spec, found.client, j.JoinOptions)
}

func (j *joinRun) withCluster(planner func(context.Context, plan.View, foundCluster) ([]plan.Change, error)) planFunc {
	return func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		cluster, err := j.cluster(ctx, v)
		if err != nil {
			return nil, err
		}
		return planner(ctx, v, cluster)
	}
}

// onControlPlane is a step that a worker does not have.
func (j *joinRun) onControlPlane(planner specPlanFunc) planFunc {
	if !j.controlPlane() {
		return nil
	}
	return j.withCluster(func(ctx context.Context, v plan.View, cluster foundCluster) ([]plan.Change, error) {
		return planner(ctx, v, cluster.spec)
	})
}

// How long a failed or interrupted join may take to clear its learner.
const cleanupTimeout = 20 * time.Second

// leaveNoLearner runs after a failure: etcd allows one learner, so ours would block every other join.
func (j *joinRun) leaveNoLearner(ctx context.Context) {
	if !j.controlPlane() || j.DryRun || j.found == nil || !j.selected(phaseEtcdJoin) || !j.session.View("").Wrote(j.facts.Layout.KubeletFlags()) && j.Phase == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	err := j.session.Run(ctx, []plan.Step{{Name: phaseEtcdJoin, Plan: j.onControlPlane(j.withAdmin(planDropLearner))}})
	if err != nil && !errors.Is(err, context.Canceled) {
		j.session.View(phaseEtcdJoin).Warn(finding.Warnf("EtcdLearner", "could not check that etcd holds no learner for this node").
			Quoting(err.Error()).Next("run the same command again, or see `slipway etcd members` on a control plane"))
	}
}

func (j *joinRun) asked() fingerprint {
	var endpoint config.APIEndpoint
	if j.controlPlane() {
		endpoint = j.join.ControlPlane.LocalAPIEndpoint
	}
	parts := nodeFingerprint(j.join.NodeRegistration, endpoint, j.facts.Patches).skipping(j.SkipPhases)
	// Tokens come and go, and are no part of what was asked.
	if token := j.join.Discovery.BootstrapToken; token != nil {
		parts["discovery"] = hashOf(token.APIServerEndpoint)
	} else {
		parts["discovery"] = hashOf(j.join.Discovery.File)
	}
	return parts
}

func (j *joinRun) differences() []string {
	differences := j.asked().differences(j.built.Asked)
	if token := j.join.Discovery.BootstrapToken; token != nil && len(token.CACertHashes) > 0 && !pinned(j.join.CACertPath, token.CACertHashes) {
		differences = append(differences, "the cluster's CA")
	}
	if j.NoClusterKubeletArgs != j.built.NoClusterKubeletArgs {
		differences = append(differences, "--no-cluster-kubelet-args")
	}
	return slices.Compact(differences)
}

// confirmDone changes nothing and needs no token: it checks that the node is healthy and still in the cluster.
func (j *joinRun) confirmDone(ctx context.Context) error {
	client, err := j.api()
	if err != nil {
		return err
	}
	spec, err := existingSpec(ctx, j.Program, client)
	if err != nil {
		return err
	}
	if _, err := client.Raw(ctx, kube.Nodes.Named(spec.Node.Name)); err != nil {
		return finding.Errorf("NodeRegistration", "this host has joined before, but the cluster does not show its Node %s", spec.Node.Name).
			Quoting(err.Error()).Next("restart the kubelet to register it again, or run `%s reset` and join anew", j.Program)
	}
	spec.Node.IgnorePreflightErrors = j.join.NodeRegistration.IgnorePreflightErrors
	j.found = &foundCluster{client: client, spec: spec}
	return j.session.Run(ctx, plan.Select(j.waits().steps(), j.runs))
}
