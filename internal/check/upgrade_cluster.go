package check

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/release"
	"slipway/internal/render"
)

// UpgradeCluster looks ahead at what a target means for the cluster's nodes, workloads and clients.
func UpgradeCluster(ctx context.Context, client *kube.Client, survey Survey, target release.Release) finding.List {
	// What only warns must not stop an upgrade by failing.
	advisory := func(what string, look func(context.Context, *kube.Client) (finding.List, error)) probe {
		return func(ctx context.Context) finding.List {
			found, err := look(ctx, client)
			if err != nil {
				return finding.List{finding.Warnf("LookAhead", "%s could not be checked", what).Quoting(err.Error()).Next("check that the kubeconfig is an administrator's")}
			}
			return found
		}
	}
	return run(ctx, []probe{
		settled(nodeReadiness(survey.Nodes), oldRuntimes(survey.Nodes, target)),
		func(ctx context.Context) finding.List { return RemovedAPIs(ctx, client, survey.servers, target) },
		advisory("the placement of workloads", Placement),
		advisory("the disruption budgets", func(ctx context.Context, client *kube.Client) (finding.List, error) {
			all, err := kube.List[policyv1.PodDisruptionBudget](ctx, client, "/apis/policy/v1/poddisruptionbudgets")
			return blockingBudgets(all), err
		}),
	})
}

func nodeReadiness(nodes []corev1.Node) finding.List {
	var down []string
	for _, node := range nodes {
		if render.IsControlPlane(node) && !render.IsReady(&node) {
			down = append(down, node.Name)
		}
	}
	if down == nil {
		return nil
	}
	return finding.List{finding.Errorf("ControlPlaneNodesReady", "not every control plane is Ready: %s", someOf(down)).
		Next("run `slipway doctor` there; delete the Node of one that is gone for good")}
}

func oldRuntimes(nodes []corev1.Node, target release.Release) finding.List {
	var old []string
	for _, node := range nodes {
		if strings.HasPrefix(node.Status.NodeInfo.ContainerRuntimeVersion, "containerd://1.") {
			old = append(old, node.Name)
		}
	}
	if old == nil || !target.ChecksRuntimeVersion() {
		return nil
	}
	return finding.List{finding.Warnf("ContainerRuntimeVersion", "containerd 1.x runs on %s, and the kubelet needs 2.0 from 1.38", someOf(old)).
		Next("upgrade containerd there")}
}

var (
	deprecatedAPIMetric = regexp.MustCompile(`(?m)^apiserver_requested_deprecated_apis\{(.*)\} 1$`)
	metricLabel         = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// RemovedAPIs warns of those that clients call and the target lacks. servers has each node's URL.
func RemovedAPIs(ctx context.Context, client *kube.Client, servers map[string]string, target release.Release) finding.List {
	return removedAPIs(target, askServers(ctx, servers, 10*time.Second, func(ctx context.Context, url string) string {
		metrics, _ := client.At(url).Raw(ctx, "/metrics")
		return string(metrics)
	}))
}

// removedAPIs reads each API server's metrics. They know only of calls since that server started.
func removedAPIs(target release.Release, metrics map[string]string) finding.List {
	var found finding.List
	removed := map[string]string{}
	for _, node := range slices.Sorted(maps.Keys(metrics)) {
		if metrics[node] == "" {
			found = append(found, finding.Warnf("LookAhead", "the API server of %s gives no metrics, so its clients' use of removed APIs is not known", node).
				Next("run `upgrade plan` on that node too"))
		}
		for _, line := range deprecatedAPIMetric.FindAllStringSubmatch(metrics[node], -1) {
			labels := map[string]string{}
			for _, label := range metricLabel.FindAllStringSubmatch(line[1], -1) {
				labels[label[1]] = label[2]
			}
			if target.Removes(labels["removed_release"]) {
				removed[labels["resource"]+" in "+strings.TrimPrefix(labels["group"]+"/"+labels["version"], "/")] = labels["removed_release"]
			}
		}
	}
	for _, api := range slices.Sorted(maps.Keys(removed)) {
		found = append(found, finding.Warnf("RemovedAPI", "a client still calls %s, which Kubernetes %s removes", api, removed[api]).
			Next("upgrade that client first; the audit log marks its requests with k8s.io/removed-release"))
	}
	return found
}

func blockingBudgets(budgets []policyv1.PodDisruptionBudget) finding.List {
	var found finding.List
	for _, budget := range budgets {
		status := budget.Status
		if status.DisruptionsAllowed > 0 || status.ExpectedPods == 0 {
			continue
		}
		f := finding.Warnf("DisruptionBudget", "the disruption budget %s/%s lets no pod go, and so would block a drain: %d of %d are healthy, and it wants %d",
			budget.Namespace, budget.Name, status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy)
		if status.DesiredHealthy < status.ExpectedPods {
			found = append(found, f.Next("mend the pods that are not ready"))
			continue
		}
		found = append(found, f.Next(`add a replica, or loosen it: kubectl -n %s patch poddisruptionbudget %s --type=merge -p '{"spec":{"minAvailable":null,"maxUnavailable":1}}'`,
			budget.Namespace, budget.Name))
	}
	return found
}

// someOf keeps a list of nodes to one line.
func someOf(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
