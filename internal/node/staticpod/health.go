package staticpod

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// client reads the kubeconfig anew each time, since the rollout may renew it.
func (r *Rollout) client(spec *config.Spec) (*kube.Client, error) {
	return node.Connect(r.adminKubeconfig(), &spec.Endpoint)
}

func (r *Rollout) waitHealthy(ctx context.Context, v plan.View, component string) error {
	if err := r.waitServing(ctx, v, r.Spec, component); err != nil {
		return err
	}
	pod := node.Manifest(v, r.Spec.Layout, component)
	if pod == nil || !v.Wrote(r.Spec.Layout.Manifest(component)) {
		return nil
	}
	wanted, running := render.ImageTag(pod), r.runningVersion(ctx, v, pod)
	// Vendors rebuild etcd's images with later patches.
	if release.Differ(running, wanted) && (component != layout.Etcd || release.MinorsBetween(running, wanted) != 0) {
		return finding.Errorf("ComponentVersion", "%s answers as version %s, but its image is %s", component, running, render.MainContainer(pod).Image).
			Next("put the right image under that name, then run the same command again")
	}
	if component == layout.APIServer && render.Emulated(pod) != "" {
		if err := r.proveEmulation(ctx, pod); err != nil {
			return err
		}
	}
	v.Notef("%s is healthy", strings.TrimSpace(component+" "+running))
	return nil
}

// proveEmulation asks the server itself, since a patch or extraArgs can override the flag.
func (r *Rollout) proveEmulation(ctx context.Context, pod *corev1.Pod) error {
	client, err := r.client(r.Spec)
	if err != nil {
		return err
	}
	return kube.Retry(ctx, r.Spec.APITimeout(), func(ctx context.Context) error {
		info, err := kube.Get[version.Info](ctx, client, "/version")
		if err == nil && release.Emulates(*info) != r.Spec.Release.Minor() {
			return finding.Errorf(config.TrialFinding, "%s does not emulate %s", pod.Name, r.Spec.Release.Minor()).Next("remove --%s from your own flags and patches", render.EmulationFlag)
		}
		return err
	})
}

// waitServing waits until a component whose old process has ended is healthy, and an API server ready.
func (r *Rollout) waitServing(ctx context.Context, v plan.View, spec *config.Spec, component string) error {
	return WakingKubelet(ctx, v, spec, component, func(ctx context.Context) error { return r.waitReady(ctx, v, spec, component) })
}

func (r *Rollout) waitReady(ctx context.Context, v plan.View, spec *config.Spec, component string) error {
	var ended string
	if seen, _ := Look(ctx, spec, component); seen.old().State == cri.Exited { // the watcher reports what look cannot see
		ended = seen.old().ID
	}
	watcher := r.Node.Watcher(v, spec)
	watcher.Ignore = layout.APIClients()
	if err := watcher.Replaced(ctx, component, ended); err != nil || component != layout.APIServer {
		return err
	}
	client, err := r.client(spec)
	if err != nil {
		return err
	}
	return watcher.Guard(ctx, func(ctx context.Context) error {
		err := wait.Until(ctx, spec.Timeouts.ControlPlaneComponentHealthCheck.Duration, func(ctx context.Context) error {
			_, err := client.Raw(ctx, "/readyz")
			return err
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		return finding.Errorf("ComponentHealth", "%s runs, but is not ready for %s", component, r.adminKubeconfig()).Quoting(err.Error()).
			Next("correct the cause, then run the same command again")
	})
}

// runningVersion asks the process itself. It is empty for one that does not tell.
func (r *Rollout) runningVersion(ctx context.Context, v plan.View, pod *corev1.Pod) string {
	switch pod.Name {
	case layout.Etcd:
		health, _ := etcd.HealthOf(ctx, v.ReadFile, r.Previous, nil)
		return OwnMember(v, r.Spec.Layout, health).Version
	case layout.APIServer:
		if client, err := r.client(r.Spec); err == nil {
			if info, err := kube.Get[version.Info](ctx, client, "/version"); err == nil {
				return info.GitVersion
			}
		}
	default:
		// A new process refuses everyone until it has read the clients' CA from the cluster.
		var metrics []byte
		_ = wait.Until(ctx, 3*time.Second, func(ctx context.Context) (err error) {
			metrics, err = r.metrics(ctx, pod)
			return err
		})
		if found := regexp.MustCompile(`(?m)^kubernetes_build_info\{.*git_version="([^"]+)"`).FindSubmatch(metrics); found != nil {
			return string(found[1])
		}
	}
	return ""
}

// metrics reads those of a component that signs its own serving certificate. As that cannot be verified,
// only a client certificate is shown, never a token.
func (r *Rollout) metrics(ctx context.Context, pod *corev1.Pod) ([]byte, error) {
	health, err := render.HealthURL(pod)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(health)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := kube.LoadKubeconfig(r.adminKubeconfig())
	if err != nil {
		return nil, err
	}
	admin, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	client, err := kube.New(&rest.Config{Host: "https://" + address.Host, Timeout: 3 * time.Second, TLSClientConfig: rest.TLSClientConfig{
		Insecure: true, CertData: admin.CertData, CertFile: admin.CertFile, KeyData: admin.KeyData, KeyFile: admin.KeyFile,
	}})
	if err != nil {
		return nil, err
	}
	return client.Raw(ctx, "/metrics")
}

// planLease frees the leader's lease when the process that held it is the one that was stopped here.
// Otherwise no controller would run until it expires. A failure costs only that wait.
func (r *Rollout) planLease(ctx context.Context, v plan.View, component string) ([]plan.Change, error) {
	seen, _ := Look(ctx, r.Spec, component)
	if component == layout.APIServer || len(seen.Containers) == 0 || seen.Containers[0].Created.Before(r.Node.Started) {
		return nil, nil
	}
	client, err := r.client(r.Spec)
	if err != nil {
		return nil, err
	}
	path := kube.Leases.System().Named(component)
	lease, _ := kube.Get[coordinationv1.Lease](ctx, client, path)
	if lease == nil || !abandoned(lease.Spec, r.Spec.Facts.Hostname, seen.Containers[0].Created) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "free the lease that the old " + component + " held", Do: func(ctx context.Context) error {
		_ = client.Patch(ctx, path, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"holderIdentity":""}}`, lease.ResourceVersion))
		return nil
	}}}, nil
}

// abandoned reports a lease that this host holds, and has not renewed since its new process was made.
func abandoned(lease coordinationv1.LeaseSpec, hostname string, replaced time.Time) bool {
	return lease.HolderIdentity != nil && strings.HasPrefix(strings.ToLower(*lease.HolderIdentity), strings.ToLower(hostname)+"_") &&
		lease.RenewTime != nil && lease.RenewTime.Time.Before(replaced)
}

// Steady is the last step before a caller stores the new config or keeps it for good.
func (r *Rollout) Steady() plan.Step {
	return plan.Step{Name: Phase + "/steady", After: []string{Phase}, Wait: func(ctx context.Context, v plan.View) error { return r.Node.Watcher(v, r.Spec).Steady(ctx) }}
}
