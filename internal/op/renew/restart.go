package renew

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/node/objects"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/wait"
)

const acceptPatience = 2 * time.Minute

// localSpec is as much of a Spec as restarts and waits need, from the node's files alone.
func (r Renewal) localSpec(local node.Local) *config.Spec {
	spec := &config.Spec{Program: r.Options.Program, Layout: r.Layout, Facts: local.Facts, Cluster: r.Cluster, Node: local.State.Node}
	spec.Node.Name, spec.Node.CRISocket = cmp.Or(spec.Node.Name, local.Facts.Hostname), cmp.Or(spec.Node.CRISocket, local.Facts.CRISocket)
	if local.Endpoint != nil {
		spec.ControlPlane, spec.Endpoint = true, *local.Endpoint
	}
	if local.EtcdHost != nil {
		spec.EtcdHost, spec.Endpoint.AdvertiseAddress = true, local.EtcdHost.Address
	}
	return spec
}

// restartSteps go one component at a time, each after those that it needs.
func (r Renewal) restartSteps(n *node.Node, spec *config.Spec) []plan.Step {
	watcher := n.Watcher(n.View(stepRenew), spec)
	steps := r.kubeletSteps(spec, watcher)
	for _, component := range layout.StaticPods() {
		if host.Exists(r.Layout.Manifest(component)) {
			steps = append(steps, r.componentSteps(spec, watcher, component)...)
		}
	}
	restartOthers := func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		return staticpod.PlanRestartOthers(ctx, v, spec, r.Files())
	}
	return append(steps, plan.Step{Name: "renew/other-pods", Plan: restartOthers}, plan.Step{
		Name: "renew/check",
		Wait: func(ctx context.Context, v plan.View) error {
			if err := r.checkAccepted(ctx, v, spec); err != nil {
				return err
			}
			checkKubeletClient(ctx, v, spec)
			return watcher.Steady(ctx)
		},
	}, plan.Step{
		Name: "renew/cluster-info",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) { return r.planClusterInfo(ctx, v, spec) },
	})
}

func (r Renewal) componentSteps(spec *config.Spec, watcher diagnose.Watcher, component string) []plan.Step {
	var stopped string
	replacement := staticpod.Replacement{Spec: spec, Component: component}
	planStop := func(ctx context.Context, v plan.View) ([]plan.Change, error) {
		running, err := watcher.ContainerID(ctx, component)
		switch {
		case err != nil:
			return nil, err
		case running == "" || r.startedOnNewFiles(ctx, spec, running):
			return []plan.Change{plan.Action{Settles: component}}, nil
		case !v.Owed(component) && r.reloads(ctx, v, component):
			return nil, nil
		}
		stopped = running
		replacement.Alone = component == layout.Etcd && r.rescuesEtcd(ctx, v, spec)
		return replacement.Plan(ctx, v)
	}
	waitServing := func(ctx context.Context, v plan.View) error {
		watcher.Warn = func(slow finding.Finding) {
			if component == layout.Etcd {
				slow = slow.Next("etcd needs most of its members: if the other members' certificates have expired too, run the same command there now")
			}
			v.Warn(slow)
		}
		replaced := func(ctx context.Context) error { return watcher.Replaced(ctx, component, stopped) }
		if err := staticpod.WakingKubelet(ctx, v, spec, component, replaced); err != nil {
			return err
		}
		for _, l := range r.Listeners(v, component) {
			if err := l.Await(ctx, component); err != nil {
				return err
			}
			v.Notef("%s serves %s at %s", component, l.File, l.Address)
		}
		return nil
	}
	return []plan.Step{
		{Name: "renew/" + component, Plan: plan.Then(planStop, replacement.AwaitEnd)},
		{Name: "renew/" + component + "/start", Plan: plan.Then(replacement.PlanStart, waitServing)},
	}
}

// checkQuorum is for extended CAs, which etcd takes up only by a restart.
// An etcd that cannot be asked may need the new certificates for that, and its restart asks again.
func (r Renewal) checkQuorum(ctx context.Context, v plan.View, spec *config.Spec) error {
	if !r.ExtendCAs || !v.Exists(r.Layout.Manifest(layout.Etcd)) {
		return nil
	}
	health, _ := etcd.HealthOf(ctx, v.ReadFile, spec, nil)
	return health.CanStop(staticpod.OwnMember(v, r.Layout, health).ID, spec.Program).Err()
}

// rescuesEtcd reports a member that started with a CA which has since expired. It takes no client, so it has no quorum to lose.
func (r Renewal) rescuesEtcd(ctx context.Context, v plan.View, spec *config.Spec) bool {
	ca, _ := pki.CertificateNamed(pki.EtcdCA)
	if r.ExtendCAs || !v.Wrote(ca.CertPath(r.Dir())) {
		return false
	}
	_, err := etcd.HealthOf(ctx, v.ReadFile, spec, nil)
	return err != nil
}

// startedOnNewFiles reports whether a container was made after the last file was put in place, as
// happens when a rescued kubelet starts the pods. A folder's time is that of the last rename in it.
func (r Renewal) startedOnNewFiles(ctx context.Context, spec *config.Spec, id string) bool {
	var containers []cri.Container
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) (err error) { // in doubt, it is restarted
		containers, err = runtime.Containers(ctx, "")
		return err
	})
	n := slices.IndexFunc(containers, func(c cri.Container) bool { return c.ID == id })
	return n >= 0 && !slices.ContainsFunc(r.Renewables(), func(renewable pki.Renewable) bool {
		path, err := filepath.EvalSymlinks(renewable.Path)
		if err != nil {
			return false
		}
		folder, err := os.Stat(filepath.Dir(path))
		return err != nil || !containers[n].Created.After(folder.ModTime())
	})
}

// reloads reports whether a running component can do without a restart.
func (r Renewal) reloads(ctx context.Context, v plan.View, component string) bool {
	for _, l := range r.Listeners(v, component) {
		if l.Await(ctx, component) != nil {
			return false
		}
	}
	if component != layout.APIServer {
		return true
	}
	// An API server that outlives its own loopback certificate stops working, and only a restart renews that.
	loopback, serving := r.LoopbackCert(ctx, v)
	if loopback != nil && loopback.NotAfter.Before(serving.NotAfter) && time.Since(loopback.NotBefore) > pki.ExpiryNotice {
		v.Notef("the certificate that %s made for itself expires on %s", component, loopback.NotAfter.Format(time.DateOnly))
		return false
	}
	return true
}

func localClient(spec *config.Spec, file string) (*kube.Client, error) {
	return node.Connect(spec.Layout.Kubeconfig(file), spec.OwnEndpoint())
}

// checkEtcdAccepts proves an etcd host's client certificate, on its own member.
func checkEtcdAccepts(ctx context.Context, v plan.View, spec *config.Spec) error {
	err := wait.Until(ctx, acceptPatience, func(ctx context.Context) error {
		health, err := etcd.HealthOf(ctx, v.ReadFile, spec, nil)
		if own := staticpod.OwnMember(v, spec.Layout, health); err == nil && !health.Works(own.ID) {
			return errors.New(cmp.Or(own.Problem, "etcd does not list this host's member"))
		}
		return err
	})
	if err != nil {
		return finding.Errorf(pki.Finding, "etcd cannot be used with this host's certificates").Quoting(err.Error()).
			Next("see `%s certs check-expiration` and `%[1]s doctor` on each etcd host", spec.Program)
	}
	v.Notef("etcd accepts this host's client certificate")
	return nil
}

// checkAccepted proves each kubeconfig.
func (r Renewal) checkAccepted(ctx context.Context, v plan.View, spec *config.Spec) error {
	if spec.EtcdHost {
		return checkEtcdAccepts(ctx, v, spec)
	}
	var accepted []string
	for _, k := range pki.Kubeconfigs() {
		if !host.Exists(r.Layout.Kubeconfig(k.File)) {
			continue
		}
		client, err := localClient(spec, k.File)
		if err == nil {
			err = kube.Retry(ctx, acceptPatience, client.Admits)
		}
		if err != nil {
			return finding.Errorf(pki.Finding, "the API server cannot be used with %s", r.Layout.Kubeconfig(k.File)).Quoting(err.Error()).
				Next("see `%s certs check-expiration` and `%[1]s doctor`, here and on the control planes", spec.Program)
		}
		accepted = append(accepted, k.File)
	}
	v.Notef("the API server accepts %s", strings.Join(accepted, ", "))
	return nil
}

// checkKubeletClient has the API server call the kubelet. Its first call with a new certificate
// always fails, so this also spares the operator's next `kubectl logs`.
func checkKubeletClient(ctx context.Context, v plan.View, spec *config.Spec) {
	client, err := localClient(spec, layout.AdminConf)
	if err != nil || !spec.ControlPlane {
		return
	}
	err = wait.Until(ctx, creds.ReloadPatience, func(ctx context.Context) error {
		_, err := client.Raw(ctx, kube.Nodes.Named(spec.Node.Name)+"/proxy/healthz")
		return err
	})
	if err == nil {
		v.Notef("the kubelet accepts the API server")
	} else if ctx.Err() == nil {
		v.Warn(finding.Warnf(pki.Finding, "the API server cannot call this node's kubelet, so `kubectl logs` and `exec` may fail").
			Quoting(err.Error()).Next("see `%s doctor`", spec.Program))
	}
}

// planClusterInfo gives joining nodes the CA's new certificate, once it has been extended.
func (r Renewal) planClusterInfo(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	c, _ := pki.CertificateNamed(pki.ClusterCA)
	if !v.Wrote(c.CertPath(r.Dir())) {
		return nil, nil
	}
	ca, err := pki.ReadFile(v.ReadFile).Authority(r.Dir(), pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	v.Warn(finding.Warnf("CertificateExpiry", "the other nodes still hold the CA's old certificate").
		Next("run this command on the other control planes; copy %s to each worker, and run `%s certs renew all --restart` there", c.CertPath(r.Dir()), spec.Program))
	return kube.Edit(ctx, v, objects.ClusterInfoPath(), func(info *corev1.ConfigMap) { objects.EditClusterInfoCA(info, ca.Refresh) })
}
