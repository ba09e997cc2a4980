package node

import (
	"context"
	"slices"

	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// The phases that code looks at by name.
const (
	phasePreflight       = "preflight"
	phaseKubeletStart    = "kubelet-start"
	phaseShowJoinCommand = "show-join-command"
)

// InitOptions are the choices of init that are not part of a config file.
type InitOptions struct {
	Options
	// Kubeconfig is for the phases that use the API. Empty means admin.conf.
	Kubeconfig string
	// KubeconfigDir is where the kubeconfigs go. Empty means the usual folder.
	KubeconfigDir string
	UploadCerts   bool
}

// InitResult is what the operator needs from init. Fields are empty when their phase did not run.
type InitResult struct {
	// AlreadyDone reports a node that an earlier init had finished with the same config.
	AlreadyDone    bool
	Tokens         []string
	CertificateKey string
}

type initRun struct {
	InitOptions
	spec    *config.Spec
	session *session
	// built is set on a node that an earlier init finished with another config.
	built *State
	// eager is set when the run hurries; see mayHurry.
	eager *eagerStore
	api   func() (*kube.Client, error)
}

// Init makes this host the first control plane of a cluster, or runs one phase of that.
func Init(ctx context.Context, spec *config.Spec, options InitOptions) (InitResult, error) {
	if err := options.requirePrivilege(spec.Node.IgnorePreflightErrors); err != nil {
		return InitResult{}, err
	}
	session, err := options.open(spec.Layout, "init", spec.Cluster.CertificatesDir+"/ca.crt")
	if err != nil {
		return InitResult{}, err
	}
	defer session.unlock()
	i := &initRun{InitOptions: options, spec: spec, session: session}
	i.api = connector(i.connect)
	// A dry run of the whole command plans for a cluster that does not exist yet.
	if !i.DryRun || i.Phase != "" && exists(i.adminKubeconfig()) {
		session.Store = kube.Store{Connect: i.api, Timeout: apiTimeout(spec)}
	}

	if i.Phase == "" && !session.resumed() {
		if i.built, err = LoadState(spec.Layout); err != nil {
			return InitResult{}, err
		}
		if i.built != nil && len(i.asked().differences(i.built.Asked)) == 0 {
			return i.confirmDone(ctx)
		}
	}
	if i.mayHurry() {
		superAdmin := connector(func() (*kube.Client, error) { return i.connectAs(spec.Layout.Kubeconfig(layout.SuperAdminConf)) })
		i.eager = &eagerStore{store: kube.Store{Connect: superAdmin, Timeout: apiTimeout(spec)}, healthy: make(chan struct{})}
		session.Store = i.eager
	}
	var result InitResult
	err = session.run(ctx, plan.Select(i.steps(&result), i.selected))
	return result, err
}

// steps is the whole of init. The last one fills in the result.
func (i *initRun) steps(result *InitResult) []plan.Step {
	spec := i.spec
	steps := []plan.Step{
		{Name: "preflight/checks", Plan: i.planPreflight},
		{Name: "preflight/images", After: []string{"preflight/checks"}, Plan: withSpec(spec, planControlPlaneImages)},
	}
	if i.eager != nil {
		steps = append(steps, i.kubeletThenFiles()...)
	} else {
		steps = append(steps, i.filesThenKubelet()...)
	}
	steps = append(steps, i.waits().steps(phaseKubeletStart)...)
	steps = append(steps, i.clusterAdminsSteps()...)

	// What follows needs only the API server, and goes on while the other components start.
	api := []string{stepClusterAdmins}
	steps = append(steps, []plan.Step{
		{Name: "wait-control-plane/endpoint", After: []string{stepClusterAdmins, waitPhase(layout.APIServer)}, Wait: i.waitEndpoint},
		{Name: "upload-config/kubeadm", After: api, Plan: withSpec(spec, planStoredConfig)},
		{Name: "upload-config/kubeadm/balancer", After: api, Plan: withSpec(spec, planEnlist)},
		{Name: "upload-config/kubelet/shared", After: api, Plan: rendered(spec, render.KubeletConfigMap)},
		{Name: "upload-config/kubelet/node", After: api, Wait: func(ctx context.Context, v plan.View) error {
			if spec.Gate(release.NodeLocalCRISocket) {
				return nil
			}
			return i.waitRegistered(ctx, v)
		}},
		{Name: "upload-config/kubelet/socket", After: []string{"upload-config/kubelet/node"}, Plan: withSpec(spec, planSocketAnnotation)},
		{Name: "upload-certs", After: api, Plan: i.planUploadCerts},
		{Name: "mark-control-plane/node", After: api, Wait: i.waitRegistered},
		{Name: "mark-control-plane/mark", After: []string{"mark-control-plane/node"}, Plan: withSpec(spec, planControlPlaneMark)},
		{Name: "bootstrap-token", After: api, Plan: i.planBootstrapToken},
		{Name: "kubelet-finalize/enable-client-cert-rotation/wait", After: []string{"bootstrap-token", "control-plane"}, Wait: i.waitRotatingCert},
		{Name: "kubelet-finalize/enable-client-cert-rotation/use", After: []string{"kubelet-finalize"}, Plan: func(_ context.Context, v plan.View) ([]plan.Change, error) {
			return planCertRotation(v, spec)
		}},
		{Name: "addon/coredns", After: api, Plan: withSpec(spec, planCoreDNS)},
		{Name: "addon/kube-proxy", After: api, Plan: withSpec(spec, planKubeProxy)},
	}...)
	return append(steps, finalStep(steps, func(_ context.Context, v plan.View) ([]plan.Change, error) { return i.planFinish(v, result) }))
}

// selected adds to the chosen phases the steps that have no phase of their own.
func (i *initRun) selected(step string) bool {
	switch step {
	case stepFinish:
		return true
	case stepStartOver:
		return i.session.resumed() && i.runs("etcd/local") && i.runs(phaseKubeletStart)
	case stepClusterAdmins:
		return i.Kubeconfig == "" && slices.ContainsFunc([]string{
			"upload-config/kubeadm", "upload-config/kubelet", "upload-certs", "mark-control-plane", "bootstrap-token", "addon/coredns", "addon/kube-proxy",
		}, i.runs)
	}
	return i.runs(step)
}

func (i *initRun) asked() fingerprint { return initFingerprint(i.spec).skipping(i.SkipPhases) }

// waits covers the components that this run is responsible for.
func (i *initRun) waits() waits {
	return waits{
		session: i.session,
		spec:    func(context.Context, plan.View) (*config.Spec, error) { return i.spec, nil },
		skipped: func(component string) bool {
			phase := controlPlanePhase(component)
			if component == layout.Etcd {
				phase = "etcd/local"
			}
			return i.Phase == "" && !i.runs(phase)
		},
	}
}

func (i *initRun) watcher(v plan.View) diagnose.Watcher { return i.waits().watcher(v, i.spec) }

// confirmDone changes nothing: it checks that the node still is what the config describes.
func (i *initRun) confirmDone(ctx context.Context) (InitResult, error) {
	result := InitResult{AlreadyDone: true}
	if err := i.session.Run(ctx, plan.Select(i.waits().steps(), i.runs)); err != nil {
		return result, err
	}
	var err error
	result.Tokens, err = liveToken(ctx, i.session.View(phaseShowJoinCommand), i.built.TokenID)
	return result, err
}

func (i *initRun) refuseDifferent() error {
	differences := i.asked().differences(i.built.Asked)
	refusal := finding.Errorf("AlreadyInitialized", "this node was already set up, and the config differs in: %s", list(differences))
	if slices.Equal(differences, []string{skippedPart}) {
		return refusal.Next("run a phase that was left out with `%s init phase NAME`", i.Program)
	}
	return refusal.Next("change the live cluster with `slipway apply -f FILE` (`slipway diff -f FILE` shows what would change), or start again with `%s reset`", i.Program)
}
