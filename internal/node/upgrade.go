package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/discovery"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/release"
)

// UpgradeOptions are the choices of all the upgrade commands.
type UpgradeOptions struct {
	Options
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

	// ComingTags are those of the target's bundle, which a run that only looks ahead does not find installed yet.
	ComingTags release.BundledTags

	// Resolved, if set, is shown the target's config before anything is checked.
	Resolved func(config.ClusterConfiguration)
	// Confirm, if set, is asked once the checks have passed.
	Confirm func(question string) bool
}

// UpgradeResult is what is left to do after an upgrade.
type UpgradeResult struct {
	Node         string `json:"node"`
	Version      string `json:"version"`
	ControlPlane bool   `json:"controlPlane"`
	// Kubelet is the version of the kubelet that is installed here.
	Kubelet string `json:"kubelet"`
	// Behind names the control planes that the addons are waiting for.
	Behind []string `json:"behind,omitempty"`
}

type upgradeRun struct {
	UpgradeOptions
	session *session
	local   Local
	client  *kube.Client
	stored  config.Stored
	// current is this node under the stored config, and roll.spec the same under the target.
	current *config.Spec
	roll    *roll
	// midway is set when an earlier run left the control plane between two versions.
	midway bool
}

// Upgrade takes this node to a version, or runs one phase of that.
func Upgrade(ctx context.Context, options UpgradeOptions) (UpgradeResult, error) {
	u, err := openUpgrade(ctx, options)
	if err != nil {
		return UpgradeResult{}, err
	}
	defer u.session.unlock()
	if err := u.aim(ctx, u.Version); err != nil {
		return UpgradeResult{}, err
	}
	next := u.roll.spec
	result := UpgradeResult{Node: next.Node.Name, Version: next.Release.Kubernetes(), ControlPlane: next.ControlPlane, Kubelet: next.Facts.KubeletVersion}

	if err := u.session.Run(ctx, u.selected(u.preflightSteps())); err != nil {
		if ctx.Err() != nil {
			return result, interrupted()
		}
		return result, err
	}
	// Only this part is rolled back. What follows it is mended by running again.
	if err := u.roll.attempt(ctx, u.selected(u.controlPlaneSteps())); err != nil {
		return result, u.explainFailure(err)
	}
	err = u.session.run(ctx, u.selected(u.laterSteps(&result)))
	return result, err
}

func (u *upgradeRun) selected(steps []plan.Step) []plan.Step {
	return plan.Select(steps, func(step string) bool {
		switch step {
		case stepBackup, stepFinish:
			return u.runs(phaseControlPlane) || u.runs(phaseKubeletConfig)
		case stepEdits: // a run without preflight must not lose them either
			return true
		}
		return u.runs(step)
	})
}

func (u *upgradeRun) preflightSteps() []plan.Step {
	return inOrder([]plan.Step{
		{Name: "preflight/checks", Plan: u.planChecks},
		{Name: stepEdits, Plan: u.planEdits},
		{Name: "preflight/confirm", Plan: u.planConfirm},
		{Name: "preflight/images", Plan: u.planImages},
	})
}

func (u *upgradeRun) controlPlaneSteps() []plan.Step {
	steps := inOrder([]plan.Step{
		{Name: stepBackup, Plan: u.planBackup},
		{Name: "control-plane/snapshot", Plan: u.planSnapshot},
		{Name: "control-plane/kubelet-client-binding", Plan: u.planKubeletClientBinding},
	})
	steps = append(steps, u.roll.steps(phaseControlPlane)...)
	return append(steps, plan.Step{Name: "control-plane/done", After: []string{phaseControlPlane}, Plan: func(context.Context, plan.View) ([]plan.Change, error) {
		return []plan.Change{plan.Action{Irreversible: true}}, nil
	}})
}

func (u *upgradeRun) laterSteps(result *UpgradeResult) []plan.Step {
	next := u.roll.spec
	var steps []plan.Step
	if u.First {
		steps = append(steps,
			plan.Step{Name: "upload-config/kubeadm", Plan: u.planStoredConfig},
			plan.Step{Name: "upload-config/kubelet", Plan: u.planStoredKubelet})
	}
	steps = append(steps, plan.Step{Name: phaseKubeletConfig, Plan: withSpec(next, planKubeletSettings)})
	if u.First {
		steps = append(steps, plan.Step{Name: "bootstrap-token", Plan: withSpec(next, planBootstrapRights)})
	}
	return inOrder(append(steps,
		plan.Step{Name: "addon/coredns", Plan: u.addon("CoreDNS", result, planCoreDNSUpgrade)},
		plan.Step{Name: "addon/kube-proxy", Plan: u.addon("kube-proxy", result, planKubeProxyUpgrade)},
		plan.Step{Name: "post-upgrade", Plan: withSpec(next, planMigrations)},
		plan.Step{Name: stepFinish, Plan: u.planState}))
}

// openUpgrade takes the node's lock, and reads the node and the cluster's config.
func openUpgrade(ctx context.Context, options UpgradeOptions) (_ *upgradeRun, err error) {
	if err := options.requirePrivilege(options.IgnorePreflightErrors); err != nil {
		return nil, err
	}
	u, l := &upgradeRun{UpgradeOptions: options}, host.Layout()
	if err := requireNode(l, "run this on a node of the cluster that is to be upgraded"); err != nil {
		return nil, err
	}
	if u.local, err = ReadLocal(ctx, u.Program); err != nil {
		return nil, err
	}
	if u.First && u.local.Endpoint == nil {
		return nil, finding.Errorf("StaticPodManifest", "this node is not a control plane: there is no %s", l.Manifest(layout.APIServer)).
			Next("run this on a control plane, and `%s upgrade node` here afterwards", u.Program)
	}
	if u.session, err = options.open(l, "upgrade", certificatesDirOnDisk(l)+"/ca.crt"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			u.session.unlock()
		}
	}()
	v := u.session.View(phasePreflight)
	if u.midway = u.session.CanRollBack() || slices.ContainsFunc(renderedFiles(l), v.Wrote); !u.midway {
		// An earlier run that changed nothing has nothing to offer but a stale snapshot.
		if err := u.session.Journal.Finish(); err != nil {
			return nil, err
		}
	}
	if err := u.connect(l); err != nil {
		return nil, err
	}
	if err := u.readStored(ctx, v); err != nil {
		return nil, err
	}
	u.local.Facts.ProxyEnv = keptProxyEnv(v, l, u.local.Facts.ProxyEnv)
	u.local.State.Node.CRISocket = cmp.Or(registrationOnDisk(l).CRISocket, u.local.State.Node.CRISocket)
	u.current, err = u.local.Spec(u.stored)
	return u, err
}

func (u *upgradeRun) connect(l layout.Layout) (err error) {
	u.Kubeconfig = cmp.Or(u.Kubeconfig, ownKubeconfig(l, u.local.Endpoint != nil))
	if u.client, err = kube.FromFile(u.Kubeconfig); err != nil {
		return err
	}
	if endpoint := u.local.Endpoint; endpoint != nil {
		u.client = u.client.At(apiURL(*endpoint))
	}
	u.session.Store = u.client.Store(u.Timeouts.KubernetesAPICall.Duration)
	return nil
}

// storedInJournal names the copy of the stored config, for a run that finds the API server half replaced.
const storedInJournal = "stored-config"

func (u *upgradeRun) readStored(ctx context.Context, v plan.View) error {
	remembered, missing := v.Remember(storedInJournal, func() (string, error) { return "", errors.ErrUnsupported })
	patience := u.Timeouts.KubernetesAPICall.Duration
	if missing == nil {
		patience = time.Second
	}
	var err error
	switch u.stored, err = storedPatiently(ctx, u.client, patience); {
	case err == nil || ctx.Err() != nil:
		return err
	case missing == nil:
		return json.Unmarshal([]byte(remembered), &u.stored)
	}
	return finding.Errorf(storedConfigCheck, "cannot read the cluster's config").Quoting(err.Error()).
		Next("an upgrade starts from a working cluster; `slipway doctor` shows what is wrong")
}

// aim resolves this node under a target version.
func (u *upgradeRun) aim(ctx context.Context, version string) (err error) {
	cluster, local, stored := u.current.Cluster, u.local, u.stored
	if release.IsLabel(version) {
		if version, err = discovery.KubernetesVersion(ctx, version); err != nil {
			return err
		}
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
		if local.Facts.Patches, err = ReadPatches(u.PatchesDir); err != nil {
			return err
		}
		local.State.PatchesDir = u.PatchesDir
	}
	next, err := local.Spec(stored)
	if err != nil {
		return err
	}
	next.Timeouts, next.Node.IgnorePreflightErrors = u.Timeouts, u.IgnorePreflightErrors
	next.Node.ImagePullPolicy, next.Node.ImagePullSerial = u.ImagePullPolicy, u.ImagePullSerial
	previous := *u.current
	previous.Timeouts = u.Timeouts
	u.roll = &roll{session: u.session, previous: &previous, spec: next, kubeconfig: u.Kubeconfig, skipEtcd: !u.Etcd, prepare: u.planCertificates}
	if u.Resolved != nil {
		u.Resolved(next.Cluster)
	}
	return nil
}

// keptProxyEnv carries over the proxy settings with which the node was built, when this shell has none.
func keptProxyEnv(v plan.View, l layout.Layout, own []corev1.EnvVar) []corev1.EnvVar {
	if len(own) > 0 {
		return own
	}
	var shared []corev1.EnvVar
	for i, component := range apiComponents() {
		env := proxyEnvOf(readManifest(v, l, component))
		if i == 0 {
			shared = env
		}
		shared = slices.DeleteFunc(slices.Clone(shared), func(variable corev1.EnvVar) bool { return !slices.Contains(env, variable) })
	}
	return shared
}

func (u *upgradeRun) planState(_ context.Context, v plan.View) ([]plan.Change, error) {
	if u.DryRun {
		return nil, nil
	}
	state, next := u.local.State, u.roll.spec
	state.Patches, state.PatchesDir = next.Facts.Patches, next.PatchesDir
	return state.plan(v, next.Layout)
}
