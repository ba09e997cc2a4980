package node

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// etcd and the API server take a new certificate within a moment. One that has not by then is restarted.
	reloadPatience = 10 * time.Second
	acceptPatience = 2 * time.Minute
)

// readersOfCA lists the components that read a CA only when they start.
func readersOfCA(name string) []string {
	switch name {
	case pki.ClusterCA:
		return []string{layout.APIServer, layout.ControllerManager, pki.Kubelet}
	case pki.EtcdCA:
		return []string{layout.Etcd, layout.APIServer}
	}
	return []string{layout.APIServer}
}

// localSpec is as much of a Spec as restarts and waits need, from the node's files alone.
func (r Renewal) localSpec(ctx context.Context) (*config.Spec, error) {
	if err := host.Privileged().Err(); err != nil {
		return nil, err
	}
	if err := requireNode(r.Layout, "leave out --restart to renew only the files"); err != nil {
		return nil, err
	}
	local, err := ReadLocal(ctx, r.Options.Program)
	if err != nil {
		return nil, err
	}
	spec := &config.Spec{Program: r.Options.Program, Layout: r.Layout, Facts: local.Facts, Cluster: r.Cluster, Node: local.State.Node}
	spec.Node.Name, spec.Node.CRISocket = cmp.Or(spec.Node.Name, local.Facts.Hostname), cmp.Or(spec.Node.CRISocket, local.Facts.CRISocket)
	if local.Endpoint != nil {
		spec.ControlPlane, spec.Endpoint = true, *local.Endpoint
	}
	return spec, nil
}

// restartSteps go one component at a time, each after those that it needs.
func (r Renewal) restartSteps(spec *config.Spec) []plan.Step {
	watcher := diagnose.Watcher{Spec: spec, Since: time.Now()}
	steps := r.kubeletSteps(spec, watcher)
	for _, component := range diagnose.StaticPods() {
		if exists(r.Layout.Manifest(component)) {
			steps = append(steps, r.componentStep(spec, watcher, component))
		}
	}
	steps = append(steps, plan.Step{
		Name: "renew/check",
		Wait: func(ctx context.Context, v plan.View) error {
			if err := r.checkAccepted(ctx, v, spec); err != nil {
				return err
			}
			checkKubeletClient(ctx, v, spec)
			return ctx.Err()
		},
	}, plan.Step{
		Name: "renew/cluster-info",
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) { return r.planClusterInfo(ctx, v, spec) },
	})
	steps[0].After = []string{stepRenew}
	return inOrder(steps)
}

func (r Renewal) componentStep(spec *config.Spec, watcher diagnose.Watcher, component string) plan.Step {
	var stopped string
	return plan.Step{
		Name: "renew/" + component,
		Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
			running, err := watcher.ContainerID(ctx, component)
			switch {
			case err != nil:
				return nil, err
			case running == "" || r.startedOnNewFiles(ctx, spec, running):
				return []plan.Change{plan.Action{Settles: component}}, nil
			case !v.Owed(component) && r.reloads(ctx, v, component):
				return nil, nil
			}
			if component == layout.Etcd {
				if err := r.guardEtcd(ctx, v, spec); err != nil {
					return nil, err
				}
			}
			stopped = running
			return []plan.Change{restartStaticPod(spec, component)}, nil
		},
		Wait: func(ctx context.Context, v plan.View) error {
			watcher.Warn = func(slow finding.Finding) {
				if component == layout.Etcd {
					slow = slow.Next("etcd needs most of its members: if other control planes' certificates have expired too, run the same command there now")
				}
				v.Warn(slow)
			}
			if err := watcher.Replaced(ctx, component, stopped); err != nil {
				return err
			}
			for _, l := range r.listeners(v, component) {
				if err := l.await(ctx, component); err != nil {
					return err
				}
				v.Notef("%s serves %s at %s", component, l.file, l.address)
			}
			return nil
		},
	}
}

// guardEtcd lets a rescue through: a member that started with a CA which has since expired takes no client, so it cannot be asked.
func (r Renewal) guardEtcd(ctx context.Context, v plan.View, spec *config.Spec) error {
	ca, _ := pki.CertificateNamed(pki.EtcdCA)
	if !r.ExtendCAs && v.Wrote(ca.CertPath(r.dir())) {
		if _, err := etcdHealth(ctx, v, spec); err != nil {
			return ctx.Err()
		}
	}
	return guardEtcdStop(ctx, v, spec)
}

// startedOnNewFiles reports whether a container was made after the last file was put in place, as
// happens when a rescued kubelet starts the pods. A folder's time is that of the last rename in it.
func (r Renewal) startedOnNewFiles(ctx context.Context, spec *config.Spec, id string) bool {
	var containers []cri.Container
	_ = withRuntime(spec.Node.CRISocket, func(runtime *cri.Runtime) (err error) { // in doubt, it is restarted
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
	for _, l := range r.listeners(v, component) {
		if l.await(ctx, component) != nil {
			return false
		}
	}
	if component != layout.APIServer {
		return true
	}
	// An API server that outlives its own loopback certificate stops working, and only a restart renews that.
	loopback, serving := r.loopbackCert(ctx, v)
	if loopback != nil && loopback.NotAfter.Before(serving.NotAfter) && time.Since(loopback.NotBefore) > pki.ExpiryNotice {
		v.Notef("the certificate that %s made for itself expires on %s", component, loopback.NotAfter.Format(time.DateOnly))
		return false
	}
	return true
}

// localClient connects as a kubeconfig says, but on a control plane to the node's own API server.
func localClient(spec *config.Spec, file string) (*kube.Client, error) {
	client, err := kube.FromFile(spec.Layout.Kubeconfig(file))
	if err != nil || !spec.ControlPlane {
		return client, err
	}
	return client.At(spec.LocalAPIURL()), nil
}

// checkAccepted proves each kubeconfig.
func (r Renewal) checkAccepted(ctx context.Context, v plan.View, spec *config.Spec) error {
	var accepted []string
	for _, k := range pki.Kubeconfigs() {
		if !exists(r.Layout.Kubeconfig(k.File)) {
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
	err = wait.Until(ctx, reloadPatience, func(ctx context.Context) error {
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
	if !v.Wrote(c.CertPath(r.dir())) {
		return nil, nil
	}
	ca, err := pki.ReadFile(v.ReadFile).Authority(r.dir(), pki.ClusterCA)
	if err != nil {
		return nil, err
	}
	v.Warn(finding.Warnf("CertificateExpiry", "the other nodes still hold the CA's old certificate").
		Next("run this command on the other control planes; copy %s to each worker, and run `%s certs renew all --restart` there", c.CertPath(r.dir()), spec.Program))
	return kube.Edit(ctx, v, clusterInfoPath(), func(info *corev1.ConfigMap) {
		// One that cannot be read was of no use to a joining node before, either.
		if kubeconfig, err := clientcmd.Load([]byte(info.Data[render.ClusterInfoKey])); err == nil && len(kubeconfig.Clusters) > 0 {
			for _, cluster := range kubeconfig.Clusters {
				cluster.CertificateAuthorityData = ca.Refresh(cluster.CertificateAuthorityData)
			}
			if content, err := clientcmd.Write(*kubeconfig); err == nil {
				info.Data[render.ClusterInfoKey] = string(content)
			}
		}
	})
}
