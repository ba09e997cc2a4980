package addon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node/objects"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// PodNetworkCheck names the findings about the pod network.
const PodNetworkCheck = "PodNetwork"

const (
	// networkPatience covers the pull of flannel's image.
	networkPatience = 4 * time.Minute
	dnsPatience     = 2 * time.Minute
	// usualStart spares the API server the questions about pods that are about to start.
	usualStart = 10 * time.Second
	// createPatience covers a kubelet's second and third try to create a container.
	createPatience = 40 * time.Second
)

// Flannel is the cluster's DaemonSet, or nil.
func Flannel(ctx context.Context, v plan.View) (*appsv1.DaemonSet, error) {
	return kube.Read[appsv1.DaemonSet](ctx, v, kube.DaemonSets.System().Named(render.FlannelName))
}

// PlanPodNetwork has the enforcer of NetworkPolicy first, since flannel waits only for one that is there.
func PlanPodNetwork(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	enforcer, err := PlanEnforcer(ctx, v, spec)
	if err != nil {
		return nil, err
	}
	flannel, err := PlanFlannel(ctx, v, spec)
	return append(enforcer, flannel...), err
}

// PlanFlannel installs flannel, or brings it to this release. One that is newer stays.
func PlanFlannel(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if !spec.RunsFlannel() {
		return nil, nil
	}
	running, err := Flannel(ctx, v)
	if err != nil || running != nil && release.Older(config.FlannelVersion, release.TagOf(running.Spec.Template.Spec.Containers[0].Image)) {
		return nil, err
	}
	return objects.PlanRendered(ctx, v, spec, render.Flannel)
}

// suspect is an add-on that may keep a node from becoming Ready, and its main container.
type suspect struct{ addon, container string }

// WaitPodNetwork waits, in a cluster with flannel, until this node is Ready and the cluster's DNS answers it.
func WaitPodNetwork(ctx context.Context, v plan.View, spec *config.Spec) error {
	if !spec.RunsFlannel() {
		return nil
	}
	if spec.Layout.Windows() {
		v.Warn(finding.Warnf(PodNetworkCheck, "the cluster's flannel runs only on Linux, so this node has no pod network yet").Next("install flannel for Windows on it"))
		return nil
	}
	failing := render.FlannelName
	// flannel waits for the others, so they are the first to blame.
	suspects := []suspect{{render.KubeProxyName, render.KubeProxyName}, {render.FlannelName, render.FlannelName}}
	if spec.Settings.EnforcesPolicies() {
		failing = render.EnforcerName
		suspects = slices.Insert(suspects, 1, suspect{render.EnforcerName, config.PolicyEnforcer})
	}
	began := time.Now()
	err := wait.Until(ctx, networkPatience, func(ctx context.Context) error {
		node, err := kube.Read[corev1.Node](ctx, v, kube.Nodes.Named(spec.Node.Name))
		switch {
		case err != nil || node != nil && render.IsReady(node):
			return err
		case node == nil:
			return errors.New("its kubelet has not registered it")
		}
		for _, s := range suspects {
			if last := Crash(ctx, spec, s.container); last != nil {
				failing = s.addon
				return wait.Stop(last)
			}
			if time.Since(began) < usualStart {
				continue
			}
			if why := neverStarted(ownPods(ctx, v, spec, s.addon), time.Since(began)); why != nil {
				failing = s.addon
				return why
			}
		}
		return errors.New(render.Readiness(node).Message)
	})
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return v.Judge(finding.List{finding.Errorf(PodNetworkCheck, "this node has not become Ready with flannel").Quoting(strings.Split(err.Error(), "\n")...).
			Next("see its pod with `kubectl -n kube-system describe pod -l k8s-app=%s`; once the cause is mended, run the same command again", failing),
		}.Ignoring(spec.Node.IgnorePreflightErrors))
	}
	return waitDNS(ctx, v, spec)
}

// Crash quotes a container that keeps exiting. Its first exits may only mean that the API server was restarting.
func Crash(ctx context.Context, spec *config.Spec, name string) (last error) {
	const attempts = 3
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // the Node's condition names a runtime that is down
		containers, err := runtime.Containers(ctx, "")
		if i := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Name == name }); i >= 0 &&
			containers[i].State == cri.Exited && containers[i].Attempt >= attempts {
			lines, _ := containers[i].LogTail(2)
			last = errors.New(name + " keeps exiting:\n" + strings.Join(lines, "\n"))
		}
		return err
	})
	return last
}

// ownPods are an add-on's pods on this node. They only explain an error, so what cannot be read is left out.
func ownPods(ctx context.Context, v plan.View, spec *config.Spec, name string) []corev1.Pod {
	path := kube.Pods.System().Labelled("k8s-app=" + name).Where("spec.nodeName=" + spec.Node.Name)
	pods, err := kube.Read[corev1.PodList](ctx, v, path)
	if err != nil || pods == nil {
		return nil
	}
	return pods.Items
}

// neverStarted quotes the kubelet on a container that it cannot pull or create.
// A pull may yet succeed, but a runtime that keeps refusing to create the container ends the wait.
func neverStarted(pods []corev1.Pod, waited time.Duration) error {
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			waiting := container.State.Waiting
			if waiting == nil || waiting.Message == "" || container.RestartCount > 0 {
				continue
			}
			why := fmt.Errorf("%s cannot start (%s):\n%s", container.Name, waiting.Reason, waiting.Message)
			if waiting.Reason == "CreateContainerError" && waited > createPatience {
				return wait.Stop(why)
			}
			return why
		}
	}
	return nil
}

// waitDNS only warns: CoreDNS may be waiting for a node that can take it, such as one that is still to join.
func waitDNS(ctx context.Context, v plan.View, spec *config.Spec) error {
	service, err := kube.Read[corev1.Service](ctx, v, kube.Services.System().Named("kube-dns"))
	if err != nil || service == nil || spec.Cluster.Proxy.Disabled {
		return err
	}
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(service.Spec.ClusterIP, "53"))
	}}
	err = wait.Until(ctx, dnsPatience, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := resolver.LookupHost(ctx, "kubernetes.default.svc."+spec.Cluster.Networking.DNSDomain+".")
		return err
	})
	if err == nil {
		v.Notef("the node is Ready, and the cluster's DNS answers")
	} else if ctx.Err() == nil {
		v.Warn(finding.Warnf(PodNetworkCheck, "the node is Ready, but the cluster's DNS at %s does not answer it", service.Spec.ClusterIP).
			Next("let UDP port 8472 through between the nodes, and see that CoreDNS runs; `slipway doctor --network` tries each way"))
	}
	return ctx.Err()
}
