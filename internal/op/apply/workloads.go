package apply

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/balancer"
	"slipway/internal/render"
)

// These checks protect the cluster's pods where no fleet does.

const emptyDirFinding = "EmptyDirData"

// checkEmptyDirs refuses a restart of the kubelet that may end pods with data in emptyDir volumes.
func (c *change) checkEmptyDirs(ctx context.Context, planned Result) finding.List {
	// A fleet drains every node but a cluster's only one.
	drained := c.InFleet && (!c.stored.ControlPlane || len(c.otherNodes()) > 0)
	rescue := c.resumed || c.addressGone || !c.kubeletActive
	if !planned.DisturbsPods() || drained || rescue || c.DeleteEmptyDirData {
		return nil
	}
	next := "drain the node first; or, if they can do without that data, add --ignore-preflight-errors=" + emptyDirFinding
	if c.InFleet {
		next = "if they can do without that data, set `rollout.deleteEmptyDirData: true` in the Fleet"
	}
	names, err := c.podsWithData(ctx)
	switch {
	case err != nil:
		return finding.List{finding.Errorf(emptyDirFinding, "the kubelet's new settings may end pods, and some have emptyDir data").
			Quoting(err.Error()).Next("%s", next)}
	case len(names) > 0:
		return finding.List{finding.Errorf(emptyDirFinding, "the kubelet's new settings may end these pods, and delete their emptyDir data: %s",
			strings.Join(names, ", ")).Next("%s", next)}
	}
	return nil
}

// podsWithData names the pods that a drain would move, and that have files in an emptyDir. It asks the API only if some pod has.
func (c *change) podsWithData(ctx context.Context) (names []string, err error) {
	hasData := func(uid string) bool {
		pattern := filepath.Join(c.wanted.Layout.KubeletDir(), "pods", uid, "volumes", "kubernetes.io~empty-dir", "*", "*")
		files, _ := filepath.Glob(pattern) // the pattern is well formed
		return len(files) > 0
	}
	if !hasData("*") {
		return nil, nil
	}
	pods, err := c.listPods(ctx, kube.Pods.Where("spec.nodeName="+c.stored.Node.Name))
	for _, pod := range pods {
		if kube.LeavesInADrain(pod) && pod.DeletionTimestamp == nil && hasData(string(pod.UID)) {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names, err
}

// checkBalancers refuses to turn every kube-proxy to its node's balancer while a worker has none. A fleet gives them theirs first.
func (c *change) checkBalancers(ctx context.Context) finding.List {
	turnsOn := c.shared.ControlPlane && c.shared.Balanced() && !c.stored.Balanced()
	if !turnsOn || c.InFleet || c.resumed || c.shared.Cluster.Proxy.Disabled {
		return nil
	}
	workers := slices.DeleteFunc(c.otherNodes(), func(other corev1.Node) bool {
		return render.IsControlPlane(other) || other.Labels[corev1.LabelOSStable] == "windows"
	})
	if len(workers) == 0 {
		return nil
	}
	pods, err := c.listPods(ctx, kube.Pods.System())
	if err != nil {
		return finding.List{finding.Errorf(diagnose.BalancerFinding, "cannot tell whether the workers have their balancers").
			Quoting(err.Error()).Next("run the same command again once the API server answers")}
	}
	var lacking []string
	for _, worker := range workers {
		isBalancer := func(pod corev1.Pod) bool {
			return pod.Labels["component"] == layout.Balancer && pod.Spec.NodeName == worker.Name
		}
		if !slices.ContainsFunc(pods, isBalancer) {
			lacking = append(lacking, worker.Name)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	return finding.List{finding.Errorf(diagnose.BalancerFinding, "kube-proxy would lose the API on these workers, which run no balancer: %s",
		strings.Join(lacking, ", ")).
		Next("run `%s balancer set --backends %s` on each, and then the same command again", c.Program, balancer.OwnBackend(c.stored))}
}

func (c *change) listPods(ctx context.Context, path kube.Path) (pods []corev1.Pod, err error) {
	err = kube.Retry(ctx, node.ReadPatience, func(ctx context.Context) (err error) {
		pods, err = kube.List[corev1.Pod](ctx, c.reader, path)
		return err
	})
	return pods, err
}
