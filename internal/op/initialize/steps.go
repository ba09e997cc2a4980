package initialize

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
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/node/files"
	"slipway/internal/node/kubelet"
	"slipway/internal/node/objects"
	"slipway/internal/node/ready"
	"slipway/internal/node/staticpod"
	"slipway/internal/node/tokens"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// planBalancer leaves the pod of a node in service as it is, since its list may have grown.
func (i *run) planBalancer(ctx context.Context, v plan.View) ([]plan.Change, error) {
	path := i.spec.Layout.Manifest(layout.Balancer)
	switch {
	case v.Exists(path) && !v.Wrote(path):
		return nil, nil
	case !i.spec.Balanced():
		return []plan.Change{plan.File{Path: path, Remove: true}}, nil
	}
	return balancer.PlanPod(ctx, v, i.spec, render.Balancer{Image: i.spec.BalancerImage(), Backends: render.Backends{balancer.OwnBackend(i.spec)}})
}

const stepClusterAdmins, stepResult = "cluster-admins", "result"

func (i *run) kubeconfigDir() string {
	return cmp.Or(i.KubeconfigDir, i.spec.Layout.KubernetesDir())
}

func (i *run) adminKubeconfig() string {
	return cmp.Or(i.Kubeconfig, i.spec.Layout.Kubeconfig(layout.AdminConf))
}

func (i *run) connect() (*kube.Client, error) { return i.connectAs(i.adminKubeconfig()) }

// connectAs follows the kubeconfig in a single phase, which may lack the config that says where this node's API server is.
func (i *run) connectAs(kubeconfig string) (*kube.Client, error) {
	if i.Phase != "" {
		return node.Connect(kubeconfig, nil)
	}
	return node.Connect(kubeconfig, &i.spec.Endpoint)
}

func (i *run) planPreflight(ctx context.Context, v plan.View) ([]plan.Change, error) {
	findings := slices.Concat(
		check.Config(i.spec),
		files.CheckContent(i.spec),
		check.Init(ctx, i.spec, v),
		check.EndOfLife(i.spec.Release, time.Now()),
	).Ignoring(i.Ignoring(i.spec.Node.IgnorePreflightErrors))
	if i.built != nil && findings.Err() != nil {
		return nil, i.refuseDifferent()
	}
	if choice := check.AddressChoice(i.spec); choice != "" {
		v.Notef("%s", choice)
	}
	return nil, v.Judge(findings)
}

func (i *run) planEtcd(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if i.spec.ExternalEtcd() {
		return nil, nil
	}
	if _, err := etcdStartedEmpty(v, i.spec); err != nil {
		return nil, err
	}
	return staticpod.Plan(ctx, v, i.spec, layout.Etcd)
}

func (i *run) planKubeletFiles(_ context.Context, v plan.View) ([]plan.Change, error) {
	ca, _ := v.ReadFile(i.spec.Cluster.CertificatesDir + "/ca.crt") // a single phase may run before there is one
	own, err := kubelet.PlanFiles(i.spec)
	return slices.Concat(kubelet.PlanForgetIdentity(v, i.spec, ca), kubelet.PlanForgetServingPair(v, i.spec), own), err
}

func (i *run) planKubeletRestart(ctx context.Context, v plan.View) ([]plan.Change, error) {
	return kubelet.PlanRestart(ctx, v, i.spec, kubelet.StartsAfresh(i.Phase, i.node.Resumed()))
}

// clusterAdminsSteps open the way for all the other objects.
func (i *run) clusterAdminsSteps() []plan.Step {
	healthy := ready.Phase(layout.APIServer)
	if i.eager == nil {
		return []plan.Step{{Name: stepClusterAdmins, After: []string{healthy}, Plan: i.planClusterAdmins}}
	}
	return []plan.Step{
		{Name: stepClusterAdmins, After: []string{ready.Phase(diagnose.Kubelet)}, Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			return kube.Apply(ctx, v, render.ClusterAdminsBinding()...)
		}},
		{Name: healthy + "/retry", After: []string{healthy}, Wait: func(context.Context, plan.View) error {
			close(i.eager.healthy)
			return nil
		}},
	}
}

// planClusterAdmins gives admin.conf its rights, which only super-admin.conf can do.
func (i *run) planClusterAdmins(ctx context.Context, v plan.View) ([]plan.Change, error) {
	binding := render.ClusterAdminsBinding()[0].(*rbacv1.ClusterRoleBinding)
	superAdmin := i.spec.Layout.Kubeconfig(layout.SuperAdminConf)
	if i.node.Store == nil {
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
		err = kube.Retry(ctx, i.spec.APITimeout(), func(ctx context.Context) error {
			_, err := kube.Create(ctx, client, kube.ClusterRoleBindings, binding)
			return err
		})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("cannot give %s its rights: %w", layout.AdminConf, err)
		}
		return nil
	}}}, nil
}

// tokens generates the values that the config leaves open, the same ones in each run until init is finished.
func (i *run) tokens(v plan.View) ([]config.BootstrapToken, error) {
	all := slices.Clone(i.spec.Tokens)
	for n := range all {
		if all[n].Token == "" {
			var err error
			if all[n].Token, err = v.Remember(fmt.Sprint("token-", n), tokens.New); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

func (i *run) planBootstrapToken(ctx context.Context, v plan.View) ([]plan.Change, error) {
	all, err := i.tokens(v)
	if err != nil {
		return nil, err
	}
	secrets, err := tokens.Plan(ctx, v, all)
	if err != nil {
		return nil, err
	}
	rights, err := kube.Apply(ctx, v, render.BootstrapRBAC(i.spec)...)
	if err != nil {
		return nil, err
	}
	info, err := objects.PlanClusterInfo(ctx, v, i.spec, i.adminKubeconfig(), all)
	return slices.Concat(secrets, rights, info), err
}

// waitEndpoint makes sure that the address in admin.conf and in the join command leads to the cluster.
func (i *run) waitEndpoint(ctx context.Context, v plan.View) error {
	if i.spec.Cluster.ControlPlaneEndpoint == "" {
		return nil
	}
	client, err := i.api()
	if err == nil && i.spec.Balanced() {
		err = balancer.Wait(ctx, v, i.spec)
	}
	if err != nil {
		return err
	}
	client = client.At(i.spec.ControlPlaneURL())
	silent := func(err error) finding.Finding {
		return finding.Errorf(ready.EndpointCheck, "this node's API server is up, but cannot be reached at %s", client.Server()).
			Quoting(err.Error()).At(i.spec.Place(config.ClusterKind, "controlPlaneEndpoint")).
			Next("make that address lead to %s, or correct it and run the same command again", i.spec.LocalAPIURL())
	}
	if err = ready.Answers(ctx, client, ready.EndpointPatience); err == nil || ctx.Err() != nil {
		return err
	}
	v.Warn(silent(err)) // a virtual IP may start late
	if i.spec.Release.InitUsesLocalEndpoint() {
		return nil
	}
	if err = ready.Answers(ctx, client, i.spec.APITimeout()); err == nil || ctx.Err() != nil {
		return err
	}
	return silent(err)
}

func (i *run) waitRegistered(ctx context.Context, v plan.View) error {
	return ready.Registered(ctx, i.watcher(v), i.api)
}

func (i *run) waitRotatingCert(ctx context.Context, v plan.View) error {
	return ready.RotatingCert(ctx, v, i.watcher(v), i.Phase == "" && i.Runs("bootstrap-token"))
}

func (i *run) fill(v plan.View, result *Result) (err error) {
	if i.UploadCerts && i.Runs("upload-certs") {
		if result.CertificateKey, err = i.certificateKey(v); err != nil {
			return err
		}
	}
	if !i.Runs("bootstrap-token") && i.Phase != node.ShowJoinCommand {
		return nil
	}
	all, err := i.tokens(v)
	for n, token := range all {
		if i.Runs("bootstrap-token") || i.spec.Tokens[n].Token != "" {
			result.Tokens = append(result.Tokens, token.Token)
		}
	}
	return err
}

func (i *run) planState(_ context.Context, v plan.View, result *Result) ([]plan.Change, error) {
	state := node.State{Node: i.spec.Node, PatchesDir: i.spec.PatchesDir, Patches: i.spec.Facts.Patches, Asked: i.asked()}
	if len(result.Tokens) > 0 {
		state.TokenID, _, _ = strings.Cut(result.Tokens[0], ".")
	}
	return state.Plan(v, i.spec.Layout)
}

// liveToken returns the token with this ID, or none when it has expired or was deleted.
func liveToken(ctx context.Context, v plan.View, id string) ([]string, error) {
	if id == "" {
		return nil, nil
	}
	secret, err := kube.Read[corev1.Secret](ctx, v, tokens.Path(id))
	if err != nil || secret == nil {
		return nil, err
	}
	token, err := tokens.From(secret)
	if err != nil || token.Expires != nil && token.Expires.Time.Before(time.Now()) {
		return nil, err
	}
	return []string{token.Token}, nil
}
