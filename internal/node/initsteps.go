package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const stepClusterAdmins = "cluster-admins"

func (i *initRun) kubeconfigDir() string {
	return cmp.Or(i.KubeconfigDir, i.spec.Layout.KubernetesDir())
}

func (i *initRun) adminKubeconfig() string {
	return cmp.Or(i.Kubeconfig, i.spec.Layout.Kubeconfig(layout.AdminConf))
}

func (i *initRun) connect() (*kube.Client, error) { return i.connectAs(i.adminKubeconfig()) }

// The whole command talks to this node's API server: a balancer in front of it may not have noticed it yet.
// A single phase may lack the config that says where that is, and follows the kubeconfig.
func (i *initRun) connectAs(kubeconfig string) (*kube.Client, error) {
	client, err := kube.FromFile(kubeconfig)
	if err != nil || i.Phase != "" {
		return client, err
	}
	return client.At(i.spec.LocalAPIURL()), nil
}

func (i *initRun) planPreflight(ctx context.Context, v plan.View) ([]plan.Change, error) {
	findings := slices.Concat(check.Config(i.spec), check.Init(ctx, i.spec, v), check.EndOfLife(i.spec.Release, time.Now())).Ignoring(i.ignoring(i.spec.Node.IgnorePreflightErrors))
	if i.built != nil && findings.Err() != nil {
		return nil, i.refuseDifferent()
	}
	return nil, v.Judge(findings)
}

func planControlPlaneImages(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return planImages(ctx, v, spec, spec.Images())
}

func (i *initRun) planEtcd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if i.spec.ExternalEtcd() {
		return nil, nil
	}
	if _, err := etcdStartedEmpty(v, i.spec); err != nil {
		return nil, err
	}
	return planStaticPod(ctx, v, i.spec, layout.Etcd)
}

func (i *initRun) planKubeletFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	ca, _ := v.ReadFile(i.spec.Cluster.CertificatesDir + "/ca.crt") // a single phase may run before there is one
	files, err := planKubeletFiles(i.spec)
	return slices.Concat(planForgetIdentity(v, i.spec, ca), planForgetServingPair(v, i.spec), files), err
}

func (i *initRun) planKubeletRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return planKubeletRestart(ctx, v, i.spec, startsKubeletAfresh(i.Phase, i.session))
}

// clusterAdminsSteps open the way for all the other objects.
func (i *initRun) clusterAdminsSteps() []plan.Step {
	healthy := waitPhase(layout.APIServer)
	if i.eager == nil {
		return []plan.Step{{Name: stepClusterAdmins, After: []string{healthy}, Plan: i.planClusterAdmins}}
	}
	return []plan.Step{
		{Name: stepClusterAdmins, After: []string{waitPhase(diagnose.Kubelet)}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return kube.Apply(ctx, v, render.ClusterAdminsBinding()...)
		}},
		{Name: healthy + "/retry", After: []string{healthy}, Wait: func(context.Context, plan.View) error {
			close(i.eager.healthy)
			return nil
		}},
	}
}

// planClusterAdmins gives admin.conf its rights, which only super-admin.conf can do.
func (i *initRun) planClusterAdmins(ctx context.Context, v plan.View) ([]plan.Change, error) {
	binding := render.ClusterAdminsBinding()[0].(*rbacv1.ClusterRoleBinding)
	superAdmin := i.spec.Layout.Kubeconfig(layout.SuperAdminConf)
	if i.session.Store == nil {
		return kube.Apply(ctx, v, binding)
	}
	admin, err := i.api()
	if err != nil || !v.Exists(superAdmin) {
		return nil, err
	}
	if _, err := admin.Raw(ctx, kube.ClusterRoleBindings.Named(binding.Name)); err == nil {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "create clusterrolebindings/" + binding.Name, Do: func(ctx context.Context) error {
		client, err := i.connectAs(superAdmin)
		if err != nil {
			return err
		}
		err = kube.Retry(ctx, apiTimeout(i.spec), func(ctx context.Context) error {
			_, err := kube.Create(ctx, client, kube.ClusterRoleBindings, binding)
			return err
		})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("cannot give %s its rights: %w", layout.AdminConf, err)
		}
		return nil
	}}}, nil
}

func (i *initRun) planUploadCerts(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if !i.UploadCerts {
		if i.Phase != "" {
			v.Notef("nothing is uploaded without --upload-certs")
		}
		return nil, nil
	}
	key, err := i.certificateKey(v)
	if err != nil {
		return nil, err
	}
	return planUploadCerts(ctx, v, i.spec, key)
}

func (i *initRun) certificateKey(v plan.View) (string, error) {
	if i.spec.CertificateKey != "" {
		return i.spec.CertificateKey, nil
	}
	return v.Remember("certificate-key", func() (string, error) { return pki.NewCertificateKey(), nil })
}

// tokens generates the values that the config leaves open, the same ones in each run until init is finished.
func (i *initRun) tokens(v plan.View) ([]config.BootstrapToken, error) {
	tokens := slices.Clone(i.spec.Tokens)
	for n := range tokens {
		if tokens[n].Token == "" {
			var err error
			if tokens[n].Token, err = v.Remember(fmt.Sprint("token-", n), NewToken); err != nil {
				return nil, err
			}
		}
	}
	return tokens, nil
}

func (i *initRun) planBootstrapToken(ctx context.Context, v plan.View) ([]plan.Change, error) {
	tokens, err := i.tokens(v)
	if err != nil {
		return nil, err
	}
	secrets, err := planTokens(ctx, v, tokens)
	if err != nil {
		return nil, err
	}
	rights, err := kube.Apply(ctx, v, render.BootstrapRBAC(i.spec)...)
	if err != nil {
		return nil, err
	}
	info, err := planClusterInfo(ctx, v, i.spec, i.adminKubeconfig(), tokens)
	return slices.Concat(secrets, rights, info), err
}

// waitEndpoint makes sure that the address in admin.conf and in the join command leads to the cluster.
func (i *initRun) waitEndpoint(ctx context.Context, v plan.View) error {
	if i.spec.Cluster.ControlPlaneEndpoint == "" {
		return nil
	}
	client, err := i.api()
	if err == nil && i.spec.Balanced() {
		err = waitBalancer(ctx, v, i.spec)
	}
	if err != nil {
		return err
	}
	client = client.At(i.spec.ControlPlaneURL())
	wait := func(timeout time.Duration) error {
		return wait.Until(ctx, timeout, func(ctx context.Context) error {
			_, err := client.Raw(ctx, "/version")
			return err
		})
	}
	silent := func(err error) finding.Finding {
		return finding.Errorf(endpointCheck, "this node's API server is up, but cannot be reached at %s", client.Server()).
			Quoting(err.Error()).At(i.spec.Place(config.ClusterKind, "controlPlaneEndpoint")).
			Next("make that address lead to %s, or correct it and run the same command again", i.spec.LocalAPIURL())
	}
	if err = wait(endpointPatience); err == nil || ctx.Err() != nil {
		return err
	}
	v.Warn(silent(err)) // a virtual IP may start late
	if i.spec.Release.InitUsesLocalEndpoint() {
		return nil
	}
	if err = wait(i.spec.Timeouts.ControlPlaneComponentHealthCheck.Duration); err == nil || ctx.Err() != nil {
		return err
	}
	return silent(err)
}

const endpointPatience = 5 * time.Second

func (i *initRun) waitRegistered(ctx context.Context, v plan.View) error {
	return waitRegistered(ctx, i.watcher(v), i.api)
}

// waitRotatingCert keeps init from outrunning the kubelet, which would leave it a certificate that expires.
func (i *initRun) waitRotatingCert(ctx context.Context, v plan.View) error {
	if rotates, set := i.spec.Kubelet.Bool("rotateCertificates"); set && !rotates {
		return nil
	}
	path, timeout := rotatingCert(i.spec), i.spec.Timeouts.TLSBootstrap.Duration
	// In these cases nobody may ever sign the kubelet's request.
	if i.Phase != "" || !v.Exists(i.spec.Cluster.CertificatesDir+"/ca.key") || !i.runs("bootstrap-token") ||
		i.waits().optional(i.spec, layout.ControllerManager) || i.waits().skipped(layout.ControllerManager) {
		timeout = endpointPatience
	}
	err := i.watcher(v).Guard(ctx, func(ctx context.Context) error {
		if waitForFile(ctx, path, timeout) != nil && ctx.Err() == nil {
			v.Warn(finding.Warnf("KubeletCertRotation", "the kubelet has not written %s, so kubelet.conf keeps a certificate that will expire", path).
				Next("once the file is there, run `%s init phase kubelet-finalize all`", i.Program))
		}
		return ctx.Err()
	})
	return err
}

func (i *initRun) planFinish(v plan.View, result *InitResult) ([]plan.Change, error) {
	if i.UploadCerts && i.runs("upload-certs") {
		var err error
		if result.CertificateKey, err = i.certificateKey(v); err != nil {
			return nil, err
		}
	}
	state := State{Node: i.spec.Node, PatchesDir: i.spec.PatchesDir, Patches: i.spec.Facts.Patches, Asked: i.asked()}
	if i.runs("bootstrap-token") || i.Phase == phaseShowJoinCommand {
		tokens, err := i.tokens(v)
		if err != nil {
			return nil, err
		}
		for n, token := range tokens {
			if i.runs("bootstrap-token") || i.spec.Tokens[n].Token != "" {
				result.Tokens = append(result.Tokens, token.Token)
			}
		}
	}
	if len(result.Tokens) > 0 {
		state.TokenID, _, _ = strings.Cut(result.Tokens[0], ".")
	}
	if i.Phase != "" || i.DryRun {
		return nil, nil
	}
	return state.plan(v, i.spec.Layout)
}

// liveToken returns the token with this ID, or none when it has expired or was deleted.
func liveToken(ctx context.Context, v plan.View, id string) ([]string, error) {
	if id == "" {
		return nil, nil
	}
	secret, err := kube.Read[corev1.Secret](ctx, v, TokenPath(id))
	if err != nil || secret == nil {
		return nil, err
	}
	token, err := TokenFrom(secret)
	if err != nil || token.Expires != nil && token.Expires.Time.Before(time.Now()) {
		return nil, err
	}
	return []string{token.Token}, nil
}
