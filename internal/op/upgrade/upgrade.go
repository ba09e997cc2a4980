// Package upgrade is the `upgrade` commands.
package upgrade

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/discovery"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/addon"
	"slipway/internal/node/harden"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/timer"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
)

// Options are the choices of all the upgrade commands.
type Options struct {
	node.Options
	// Version is the target, or a label for it. Empty means the cluster's stored version.
	Version string
	// First is set by `upgrade apply`, which also moves the cluster's stored config on.
	First bool
	// Kubeconfig may be empty: a control plane then uses admin.conf, and a worker the kubelet's.
	Kubeconfig string
	// PatchesDir may be empty: the node then keeps the patches that it has.
	PatchesDir string

	Etcd, RenewCertificates, DiscardEdits bool
	Allowed                               check.Allowed
	IgnorePreflightErrors                 []string
	ImagePullPolicy                       corev1.PullPolicy
	ImagePullSerial                       *bool
	Timeouts                              config.Timeouts

	// Trial is empty for an ordinary upgrade.
	Trial Trial
	// Rehearse tries the target on a copy first.
	Rehearse bool
	// EtcdTag, if set, moves etcd to that image and changes nothing else.
	EtcdTag string
	// OthersGetEtcdPatch is set by a fleet that looks ahead. Its plan takes every member through etcd's patch release.
	OthersGetEtcdPatch bool

	// ComingTags are those of the target's bundle, which a run that only looks ahead does not find installed yet.
	ComingTags release.BundledTags

	// Resolved, if set, is shown the target's config before anything is checked.
	Resolved func(config.ClusterConfiguration)
	// Confirm, if set, is asked once the checks have passed.
	Confirm func(question string) bool
}

// Result is what is left to do after an upgrade.
type Result struct {
	Node         string `json:"node"`
	Version      string `json:"version"`
	ControlPlane bool   `json:"controlPlane"`
	// Kubelet is the version of the kubelet that is installed here.
	Kubelet string `json:"kubelet"`
	// Behind names the control planes that the addons are waiting for.
	Behind []string `json:"behind,omitempty"`
	// Trial is the version of the programs that emulate Version.
	Trial string `json:"trial,omitempty"`
	// HeldBack says that only the control plane's programs were changed.
	HeldBack bool `json:"-"`
}

type run struct {
	Options
	node   *node.Node
	local  node.Local
	client *kube.Client
	stored config.Stored
	// current is this node under the stored config, and rollout.Spec the same under the target.
	current *config.Spec
	rollout *staticpod.Rollout
	// target is the node under the version that was asked for. Under a trial, that is not what the rollout runs.
	target *config.Spec
	// holdsBack is set when etcd, the addons and the kubelet stay as they are.
	holdsBack bool
	// apiDown is set for a revert whose API server does not answer, or not for long.
	apiDown bool
	// beforeRevert is the cluster as a revert found it. It is empty when the API is down.
	beforeRevert check.Survey
	// midway is set when an earlier run left the control plane between two versions.
	midway bool
	// etcdPatch is the tag through which this node's etcd passes before the rollout, or "".
	etcdPatch string
	// notRenewed names the certificates that the operator was told stay as they are.
	notRenewed []string
}

// Run takes this node to a version, or runs one phase of that.
func Run(ctx context.Context, options Options) (result Result, err error) {
	u, err := open(ctx, options)
	if err != nil {
		return Result{}, err
	}
	defer u.node.Close(&err)
	if err := u.finishEtcdPatch(ctx); err != nil {
		return Result{}, err
	}
	if err := u.aim(ctx, u.Version); err != nil {
		return Result{}, err
	}
	next := u.rollout.Spec
	result = Result{Node: next.Node.Name, Version: next.Release.Kubernetes(), ControlPlane: next.ControlPlane, Kubelet: next.Facts.KubeletVersion, HeldBack: u.holdsBack}
	if next.Settings.Trial != nil {
		result.Trial = next.Programs()
	}

	if err := u.node.Run(ctx, u.selected(u.preflightSteps())); err != nil {
		if ctx.Err() != nil {
			return result, node.Interrupted()
		}
		return result, err
	}
	if u.etcdPatch != "" && !u.DryRun && u.Runs(staticpod.Phase) {
		if err := u.moveEtcd(ctx, u.etcdPatch); err != nil {
			return result, err
		}
	}
	// Only this part is rolled back. What follows it is mended by running again.
	if err := u.rollout.Attempt(ctx, u.selected(u.controlPlaneSteps())); err != nil {
		return result, u.explainFailure(err)
	}
	err = u.node.Complete(ctx, u.selected(u.laterSteps(&result)))
	return result, err
}

func (u *run) selected(steps []plan.Step) []plan.Step {
	return plan.Select(steps, func(step string) bool {
		switch step {
		case stepBackup, node.Finish:
			return (u.Runs(staticpod.Phase) || u.Runs(phaseKubeletConfig)) && (step == stepBackup || !u.DryRun)
		case "preflight/rehearse":
			return u.Rehearse
		case stepEdits, stepTrial, stepEtcdPatch: // a run without preflight must not lose data either
			return true
		}
		return u.Runs(step)
	})
}

func (u *run) preflightSteps() []plan.Step {
	return plan.InOrder([]plan.Step{
		{Name: stepTrial, Plan: u.planTrialGuard},
		{Name: "preflight/checks", Plan: u.planChecks},
		{Name: stepEdits, Plan: u.planEdits},
		{Name: stepEtcdPatch, Plan: u.planEtcdPatch},
		{Name: "preflight/rehearse", Plan: u.planRehearsal},
		{Name: "preflight/confirm", Plan: u.planConfirm},
		{Name: "preflight/images", Plan: u.planImages},
		{Name: "preflight/etcd-patch-image", Plan: u.planEtcdPatchImage},
	})
}

func (u *run) controlPlaneSteps() []plan.Step {
	steps := plan.InOrder([]plan.Step{
		{Name: "control-plane/etcd-tag", Plan: u.planRememberingEtcdTag},
		{Name: stepBackup, Plan: u.planBackup},
		{Name: "control-plane/snapshot", Plan: u.planSafetyCopy},
		{Name: "control-plane/end-trial", Plan: u.planFinalizing},
		{Name: "control-plane/kubelet-client-binding", Plan: u.planKubeletClientBinding},
	})
	steps = append(steps, u.rollout.Steps(staticpod.Phase)...)
	return append(steps, u.rollout.Steady(), plan.Step{Name: "control-plane/done", After: []string{staticpod.Phase}, Plan: plan.Always(plan.Action{Irreversible: true})})
}

func (u *run) laterSteps(result *Result) []plan.Step {
	next := u.rollout.Spec
	if u.EtcdTag != "" {
		return nil
	}
	if u.holdsBack {
		return plan.InOrder([]plan.Step{{Name: "upload-config/kubeadm", Plan: u.planTrialRecord}, {Name: node.Finish, Plan: u.planState}})
	}
	var steps []plan.Step
	if u.First {
		steps = append(steps,
			plan.Step{Name: "upload-config/kubeadm", Plan: u.planStoredConfig},
			plan.Step{Name: "upload-config/kubelet", Plan: u.planStoredKubelet})
	}
	steps = append(steps, plan.Step{Name: phaseKubeletConfig, Plan: plan.With(next, planKubeletSettings)})
	if u.First {
		steps = append(steps, plan.Step{Name: "bootstrap-token", Plan: plan.With(next, planBootstrapRights)})
	}
	return plan.InOrder(append(steps,
		plan.Step{Name: "addon/coredns", Plan: u.addon("CoreDNS", result, addon.PlanCoreDNSUpgrade)},
		plan.Step{Name: "addon/kube-proxy", Plan: u.addon("kube-proxy", result, planKubeProxyUpgrade)},
		plan.Step{Name: "addon/pod-network", Plan: u.planPodNetwork(result)},
		plan.Step{Name: "post-upgrade", Plan: plan.With(next, planMigrations)},
		plan.Step{Name: "post-upgrade/modes", Plan: plan.With(next, harden.PlanModes)},
		plan.Step{Name: "post-upgrade/services", Plan: plan.With(next, timer.PlanServices)},
		plan.Step{Name: node.Finish, Plan: u.planState}))
}

// open takes the node, and reads the cluster's config.
func open(ctx context.Context, options Options) (_ *run, err error) {
	if options.Trial == Revert {
		options.Command = condition.Revert
	}
	n, err := node.Open(ctx, options.Options, node.Upgrade, options.IgnorePreflightErrors...)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			n.Close(&err)
		}
	}()
	u, l, v := &run{Options: options, node: n, local: n.Local}, n.Facts.Layout, n.View(node.Preflight)
	if u.First && u.local.Endpoint == nil {
		return nil, finding.Errorf("StaticPodManifest", "this node is not a control plane: there is no %s", l.Manifest(layout.APIServer)).
			Next("run this on a control plane, and `%s upgrade node` here afterwards", u.Program)
	}
	if u.DryRun {
		u.Confirm = nil
	}
	if u.midway = n.CanRollBack() || slices.ContainsFunc(node.RenderedFiles(l), v.Wrote); !u.midway {
		// An earlier run that changed nothing has nothing to offer but a stale snapshot.
		if err := n.Journal.Finish(); err != nil {
			return nil, err
		}
	}

	u.Kubeconfig = cmp.Or(u.Kubeconfig, node.Kubeconfig(l, u.local.Endpoint != nil))
	if u.client, err = node.Connect(u.Kubeconfig, u.local.Endpoint); err != nil {
		return nil, err
	}
	n.Store = u.client.Store(u.Timeouts.KubernetesAPICall.Duration)
	search := node.Search{
		Kubeconfig: u.Kubeconfig, Patience: u.Timeouts.KubernetesAPICall.Duration, Fallbacks: []node.Source{node.FromJournal},
		Remedy: "an upgrade starts from a working cluster; `slipway doctor` shows what is wrong",
	}
	if u.Trial == Revert { // the new API server may be the trouble
		search.Patience, search.Fallbacks = node.ReadPatience, []node.Source{node.FromEtcd, node.FromJournal}
	}
	found, err := u.local.FindConfig(ctx, v, search)
	if err != nil {
		return nil, err
	}
	u.stored, u.apiDown = found.Stored, found.API == nil
	u.local.Facts.ProxyEnv = keptProxyEnv(v, l, u.local.Facts.ProxyEnv)
	u.local.State.Node.CRISocket = cmp.Or(node.Registration(l).CRISocket, u.local.State.Node.CRISocket)
	if u.current, err = u.local.Spec(u.stored); err != nil {
		return u, err
	}
	if u.Trial == Revert && !u.midway && !u.apiDown { // a server that keeps crashing may have answered only once
		if u.beforeRevert, err = check.TakeSurvey(ctx, u.client, u.current.Endpoint.BindPort); err != nil {
			u.beforeRevert, u.apiDown = check.Survey{}, true
		}
	}
	return u, ctx.Err()
}

// aim resolves this node under a target version.
func (u *run) aim(ctx context.Context, version string) (err error) {
	cluster, local, stored := u.current.Cluster, u.local, u.stored
	if release.IsLabel(version) {
		if version, err = discovery.KubernetesVersion(ctx, version); err != nil {
			return err
		}
	}
	if u.Trial == Finalize {
		version = u.current.Programs()
	}
	if cluster.KubernetesVersion, err = release.Normalize(cmp.Or(version, cluster.KubernetesVersion)); err != nil {
		return finding.Errorf("", "%v", err).Next("name the version to upgrade to in full")
	}
	text, err := config.Marshal(cluster)
	if err != nil {
		return err
	}
	stored.Cluster = string(text)
	if u.ComingTags != nil {
		local.Facts.BundledTags = u.ComingTags
	}
	if u.PatchesDir != "" {
		if local.Facts.Patches, err = node.ReadPatches(u.PatchesDir); err != nil {
			return err
		}
		local.State.PatchesDir = u.PatchesDir
	}
	if u.target, err = u.specUnder(local, stored); err != nil {
		return err
	}
	next, err := u.underTrial(local)
	if err != nil {
		return err
	}
	if u.EtcdTag != "" && next.ControlPlane && !next.ExternalEtcd() {
		next = staticpod.WithEtcdTag(next, u.EtcdTag)
	}
	u.node.Secrets.MeetSpec(next)
	previous := *u.current
	previous.Timeouts = u.Timeouts
	u.rollout = &staticpod.Rollout{Node: u.node, Previous: &previous, Spec: next, Kubeconfig: u.Kubeconfig, SkipEtcd: !u.Etcd, Prepare: u.planCertificates}
	u.rollout.ClientsFirst = u.holdsBack && next.Settings.Trial == nil && !u.apiDown
	if u.EtcdTag != "" {
		u.rollout.Settled = layout.APIComponents()
	}
	if u.Resolved != nil {
		u.Resolved(next.Cluster)
	}
	return nil
}

func (u *run) specUnder(local node.Local, stored config.Stored) (*config.Spec, error) {
	spec, err := local.Spec(stored)
	if err != nil {
		return nil, err
	}
	spec.Timeouts, spec.Node.IgnorePreflightErrors = u.Timeouts, u.IgnorePreflightErrors
	spec.Node.ImagePullPolicy, spec.Node.ImagePullSerial = u.ImagePullPolicy, u.ImagePullSerial
	return spec, nil
}

// keptProxyEnv carries over the proxy settings with which the node was built, when this shell has none.
func keptProxyEnv(v plan.View, l layout.Layout, own []corev1.EnvVar) []corev1.EnvVar {
	if len(own) > 0 {
		return own
	}
	var shared []corev1.EnvVar
	for i, component := range layout.APIComponents() {
		env := render.ProxyEnv(node.Manifest(v, l, component))
		if i == 0 {
			shared = env
		}
		shared = slices.DeleteFunc(slices.Clone(shared), func(variable corev1.EnvVar) bool { return !slices.Contains(env, variable) })
	}
	return shared
}

func (u *run) planState(_ context.Context, v plan.View) ([]plan.Change, error) {
	state, next := u.local.State, u.rollout.Spec
	state.Patches, state.PatchesDir = next.Facts.Patches, next.PatchesDir
	return state.Plan(v, next.Layout)
}
