package power

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/condition"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// RenewNetwork stops a host's pods that have addresses, and has flannel start afresh from the Node's ranges.
// To those pods it is a reboot: the kubelet starts them again, with their volumes. The control plane runs on.
type RenewNetwork struct {
	node.Options
	// KeepsFlannel only restarts the pods, on a node whose flannel serves its ranges already.
	KeepsFlannel bool
}

// Run can be repeated. It starts the kubelet again after a failure too.
func (r RenewNetwork) Run(ctx context.Context) (err error) {
	r.Command = condition.ChangeRanges
	n, err := node.OpenHost(ctx, r.Options, node.NoJournal, "")
	if err != nil {
		return err
	}
	defer n.Close(&err)
	kubelet, err := host.Kubelet()
	if err != nil {
		return err
	}
	steps := []plan.Step{
		{Name: "network/kubelet", Plan: plan.Always(plan.Action{Name: "stop the kubelet", Do: kubelet.Stop})},
		{Name: "network/pods", Plan: plan.Then(nil, r.stopPods)},
	}
	if !r.KeepsFlannel {
		clearing := plan.Action{Name: "delete flannel's interfaces, config and leases", Do: r.clearFlannel}
		steps = append(steps, plan.Step{Name: "network/flannel", Plan: plan.Always(clearing)})
	}
	failure := n.Run(ctx, plan.InOrder(steps))
	start := plan.Step{Name: "network/start", Plan: plan.Always(plan.Action{Name: "start the kubelet", Do: kubelet.Restart})}
	return errors.Join(failure, n.Complete(context.WithoutCancel(ctx), []plan.Step{start}))
}

// readsNodeRanges reports the pods of flannel and kube-proxy. Each reads the Node's ranges only when it starts.
func readsNodeRanges(pod cri.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem &&
		(strings.HasPrefix(pod.Name, render.FlannelName+"-") || strings.HasPrefix(pod.Name, render.KubeProxyName+"-"))
}

// stopPods looks again until none is left: one that the kubelet asked for just before it stopped shows up late.
func (r RenewNetwork) stopPods(ctx context.Context, v plan.View) error {
	const rounds = 5
	return withRuntime(ctx, r.Program, func(runtime *cri.Runtime) error {
		for range rounds {
			pods, err := r.podsToStop(ctx, runtime)
			if err != nil || len(pods) == 0 {
				return err
			}
			v.Notef("stopping %d pod(s)", len(pods))
			_, err = endAll(ctx, v, runtime, pods)
			for _, pod := range pods {
				err = errors.Join(err, runtime.StopPod(ctx, pod.ID))
			}
			if err != nil {
				return finding.Errorf(Finding, "some pods cannot be stopped").Quoting(strings.Split(err.Error(), "\n")...).
					Next("see the container runtime's log, and run the same command again")
			}
		}
		return finding.Errorf(Finding, "something keeps starting pods").
			Next("stop the kubelet that runs outside kubelet.service, and run the same command again")
	})
}

func (r RenewNetwork) podsToStop(ctx context.Context, runtime *cri.Runtime) ([]cri.Pod, error) {
	all, err := runtime.Pods(ctx)
	if err != nil {
		return nil, err
	}
	var pods []cri.Pod
	for _, pod := range slices.DeleteFunc(all, func(pod cri.Pod) bool { return !pod.Ready }) {
		hasAddress, err := runtime.OnPodNetwork(ctx, pod.ID)
		if err != nil {
			return nil, err
		}
		if hasAddress || readsNodeRanges(pod) && !r.KeepsFlannel {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// clearFlannel leaves the runtime without a CNI config, so that no pod starts before flannel has written the new one.
func (r RenewNetwork) clearFlannel(ctx context.Context) error {
	failures := []error{r.forgetSubnet(ctx)}
	for _, file := range []string{render.FlannelCNIFile, render.FlannelCNITarget, filepath.Join(render.FlannelLeasesDir, "flannel")} {
		failures = append(failures, os.RemoveAll(file))
	}
	for _, name := range append([]string{"cni0"}, render.FlannelLinks()...) {
		failures = append(failures, host.DeleteLink(name))
	}
	return errors.Join(failures...)
}

// forgetSubnet deletes the file from which flannel's pod writes the CNI config. It lies in a volume that outlives the pod's containers.
func (r RenewNetwork) forgetSubnet(ctx context.Context) error {
	return withRuntime(ctx, r.Program, func(runtime *cri.Runtime) error {
		containers, err := runtime.Containers(ctx, "")
		if err != nil {
			return err
		}
		for _, container := range containers {
			if container.Name != render.FlannelName || container.Namespace != metav1.NamespaceSystem {
				continue
			}
			dir, err := runtime.MountedAt(ctx, container.ID, path.Dir(render.FlannelSubnetFile))
			if err == nil && dir != "" {
				err = os.RemoveAll(filepath.Join(dir, path.Base(render.FlannelSubnetFile)))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
