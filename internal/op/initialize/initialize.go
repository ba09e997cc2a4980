// Package initialize is `init`.
package initialize

import (
	"context"
	"slices"
	"strings"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kernel"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/balancer"
	"slipway/internal/node/files"
	"slipway/internal/node/harden"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/objects"
	"slipway/internal/node/pull"
	"slipway/internal/node/ready"
	"slipway/internal/node/timer"
	"slipway/internal/node/virtualip"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/servicecidr"
)

const (
	// stepRegistries is below the checks, so that all that follows them follows it.
	stepRegistries   = "preflight/checks/registries"
	stepNetworkReady = "pod-network"
	// stepSecurity is there for the same reason: the API server reads its files.
	stepSecurity = "preflight/checks/security"
)

// Options are the choices of init that are not part of a config file.
type Options struct {
	node.Options
	// Kubeconfig is for the phases that use the API. Empty means admin.conf.
	Kubeconfig string
	// KubeconfigDir is where the kubeconfigs go. Empty means the usual folder.
	KubeconfigDir string
	UploadCerts   bool
}

// Result is what the operator needs from init. Fields are empty when their phase did not run.
type Result struct {
	// AlreadyDone reports a node that an earlier init had finished with the same config.
	AlreadyDone    bool
	Tokens         []string
	CertificateKey string
}

type run struct {
	Options
	// given is the caller's spec, and spec has the choice that it leaves to this host.
	given, spec *config.Spec
	node        *node.Node
	// built is set on a node that an earlier init finished with another config.
	built *node.State
	// eager is set when each program starts as early as it can; see startsEarly.
	eager           *eagerStore
	api, superAdmin func() (*kube.Client, error)
}

// Run makes this host the first control plane of a cluster, or runs one phase of that.
func Run(ctx context.Context, spec *config.Spec, options Options) (result Result, err error) {
	if err := options.RequirePrivilege(spec.Node.IgnorePreflightErrors); err != nil {
		return Result{}, err
	}
	n, err := node.OpenHost(ctx, options.Options, node.Init, spec.Cluster.CertificatesDir+"/ca.crt")
	if err != nil {
		return Result{}, err
	}
	defer n.Close(&err)
	i := &run{Options: options, given: spec, spec: spec, node: n}
	i.api = kube.Lazy(i.connect)
	// A dry run of the whole command plans for a cluster that does not exist yet.
	if !i.DryRun || i.Phase != "" && host.Exists(i.adminKubeconfig()) {
		n.Store = kube.Store{Connect: i.api, Timeout: spec.APITimeout()}
	}

	if i.Phase == "" && !n.Resumed() {
		if i.built, err = node.LoadState(spec.Layout); err != nil {
			return Result{}, err
		}
		if i.built != nil && len(i.asked().Differences(i.built.Asked)) == 0 {
			return i.confirmDone(ctx)
		}
	}
	i.choosePolicies(ctx)
	if i.startsEarly() {
		i.superAdmin = kube.Lazy(func() (*kube.Client, error) { return i.connectAs(spec.Layout.Kubeconfig(layout.SuperAdminConf)) })
		i.eager = &eagerStore{store: kube.Store{Connect: i.superAdmin, Timeout: spec.APITimeout()}, healthy: make(chan struct{})}
		n.Store = i.eager
	}
	err = n.Complete(ctx, plan.Select(i.steps(&result), i.selected))
	return result, err
}

// steps is the whole of init. One of the last fills in the result.
func (i *run) steps(result *Result) []plan.Step {
	spec := i.spec
	steps := []plan.Step{
		{Name: "preflight/checks", Plan: i.planPreflight},
		{Name: stepRegistries, After: []string{"preflight/checks"}, Plan: plan.With(spec, files.PlanRegistries)},
		{Name: "preflight/checks/kernel", After: []string{"preflight/checks"}, Plan: i.planKernel},
		{Name: "preflight/checks/services", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return nil, v.Judge(append(timer.CheckServices(ctx, spec, v.ReadFile), virtualip.CheckFree(ctx, spec)...))
		}},
		{Name: stepSecurity + "/key", After: []string{"preflight/checks"}, Plan: plan.With(spec, harden.PlanFirstKey)},
		{Name: stepSecurity + "/policy", After: []string{"preflight/checks"}, Plan: plan.With(spec, harden.PlanPolicy)},
		{Name: "preflight/images", After: []string{"preflight/checks"}, Plan: plan.With(spec, pull.PlanControlPlane)},
	}
	if !i.DryRun {
		steps = append(steps, plan.Step{Name: "preflight/checks/store", After: []string{"preflight/checks/services"}, Plan: i.planStoreCheck})
	}
	if i.eager != nil {
		steps = append(steps, i.kubeletThenFiles()...)
	} else {
		steps = append(steps, i.filesThenKubelet()...)
	}
	steps = append(steps, i.waits().Steps(node.KubeletStart)...)
	steps = append(steps, i.clusterAdminsSteps()...)

	// What follows needs only the API server, and goes on while the other components start.
	api := []string{stepClusterAdmins}
	steps = append(steps, []plan.Step{
		{Name: "wait-control-plane/endpoint", After: []string{stepClusterAdmins, ready.Phase(layout.APIServer)}, Wait: i.waitEndpoint},
		{Name: "upload-config/kubeadm", After: api, Plan: i.keepingPolicies(objects.PlanStoredConfig)},
		{Name: "upload-config/kubeadm/balancer", After: api, Plan: plan.With(spec, balancer.PlanEnlist)},
		{Name: "upload-config/kubeadm/service-ranges", After: api, Plan: objects.Rendered(spec, servicecidr.Initial)},
		{Name: "upload-config/kubelet/shared", After: api, Plan: objects.Rendered(spec, render.KubeletConfigMap)},
		{Name: "upload-config/kubelet/node", After: api, Wait: func(ctx context.Context, v plan.View) error {
			if spec.Gate(release.NodeLocalCRISocket) {
				return nil
			}
			return i.waitRegistered(ctx, v)
		}},
		{Name: "upload-config/kubelet/socket", After: []string{"upload-config/kubelet/node"}, Plan: plan.With(spec, objects.PlanSocketAnnotation)},
		{Name: "upload-certs", After: api, Plan: i.planUploadCerts},
		{Name: "mark-control-plane/node", After: api, Wait: i.waitRegistered},
		{Name: "mark-control-plane/mark", After: []string{"mark-control-plane/node"}, Plan: plan.With(spec, objects.PlanControlPlaneMark)},
		{Name: "bootstrap-token", After: api, Plan: i.planBootstrapToken},
		{Name: "kubelet-finalize/enable-client-cert-rotation/wait", After: []string{"bootstrap-token", "control-plane"}, Wait: i.waitRotatingCert},
		{Name: "kubelet-finalize/enable-client-cert-rotation/use", After: []string{"kubelet-finalize"}, Plan: plan.With(spec, kubelet.PlanCertRotation)},
		{Name: "addon/coredns", After: api, Plan: plan.With(spec, addon.PlanCoreDNS)},
		{Name: "addon/kube-proxy", After: api, Plan: plan.With(spec, addon.PlanKubeProxy)},
		{Name: "addon/pod-network", After: api, Plan: i.keepingPolicies(addon.PlanPodNetwork)},
	}...)
	steps = append(steps, i.headStartSteps()...)
	for _, step := range harden.Steps(harden.Known(spec)) {
		steps = plan.Last(steps, step)
	}
	steps = plan.Last(steps, plan.Step{Name: stepNetworkReady, Wait: func(ctx context.Context, v plan.View) error { return addon.WaitPodNetwork(ctx, v, spec) }})
	steps = plan.Last(steps, i.waits().Steady())
	steps = plan.Last(steps, plan.Step{Name: stepResult, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) { return nil, i.fill(v, result) }})
	return plan.Last(steps, plan.Step{Name: node.Finish, Plan: plan.With(result, i.planState)})
}

// selected adds to the chosen phases the steps that have no phase of their own.
func (i *run) selected(step string) bool {
	switch {
	case plan.Under(step, stepSecurity):
		return i.Runs(node.PodPhase(layout.APIServer))
	case plan.Under(step, harden.Phase):
		return i.Phase == "" && i.Runs(node.KubeletStart)
	}
	switch step {
	case stepResult:
		return true
	case node.Finish:
		return i.Phase == "" && !i.DryRun
	case stepRegistries:
		return i.Runs(node.Preflight) || i.Runs(node.KubeletStart)
	case stepNetworkReady:
		return i.Phase == "" && i.Runs("addon/pod-network") && i.Runs("addon/kube-proxy")
	case stepStartOver:
		return i.node.Resumed() && i.Runs("etcd/local") && i.Runs(node.KubeletStart)
	case stepClusterAdmins:
		return i.Kubeconfig == "" && slices.ContainsFunc([]string{
			"upload-config/kubeadm", "upload-config/kubelet", "upload-certs", "mark-control-plane", "bootstrap-token", "addon/coredns", "addon/kube-proxy", "addon/pod-network",
		}, i.Runs)
	}
	return i.Runs(step)
}

func (i *run) asked() node.Fingerprint { return node.InitFingerprint(i.given).Skipping(i.SkipPhases) }

// waits covers the components that this run is responsible for.
func (i *run) waits() ready.Waits {
	waits := ready.For(i.node, i.spec)
	waits.Skipped = func(component string) bool {
		phase := node.PodPhase(component)
		if component == layout.Etcd {
			phase = "etcd/local"
		}
		return i.Phase == "" && !i.Runs(phase)
	}
	return waits
}

func (i *run) watcher(v plan.View) diagnose.Watcher { return i.waits().Watcher(v, i.spec) }

// confirmDone changes nothing: it checks that the node still is what the config describes.
func (i *run) confirmDone(ctx context.Context) (Result, error) {
	result := Result{AlreadyDone: true}
	if err := i.node.Run(ctx, plan.Select(i.waits().Steps(), i.Runs)); err != nil {
		return result, err
	}
	var err error
	result.Tokens, err = liveToken(ctx, i.node.View(node.ShowJoinCommand), i.built.TokenID)
	return result, err
}

func (i *run) refuseDifferent() error {
	differences := i.asked().Differences(i.built.Asked)
	refusal := finding.Errorf("AlreadyInitialized", "this node was already set up, and the config differs in: %s", strings.Join(differences, ", "))
	if slices.Equal(differences, []string{node.SkippedPart}) {
		return refusal.Next("run a phase that was left out with `%s init phase NAME`", i.Program)
	}
	return refusal.Next("change the live cluster with `slipway apply -f FILE` (`slipway diff -f FILE` shows what would change), or start again with `%s reset`", i.Program)
}

// planStoreCheck is for a new cluster. One that exists may be a restored one, which must leave the store alone.
func (i *run) planStoreCheck(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if v.Exists(i.spec.Layout.Manifest(layout.APIServer)) {
		return nil, nil
	}
	return nil, v.Judge(timer.TryStore(ctx, i.spec, v.ReadFile, nil).Ignoring(i.spec.Node.IgnorePreflightErrors))
}

func (i *run) planKernel(ctx context.Context, v plan.View) ([]plan.Change, error) {
	needs := kernel.OfPodNetwork(i.spec)
	if i.Runs("addon/kube-proxy") {
		needs = append(kernel.OfKubeProxy(i.spec), needs...)
	}
	return kernel.Running().Prepare(ctx, v, needs, i.spec.Node.IgnorePreflightErrors)
}
