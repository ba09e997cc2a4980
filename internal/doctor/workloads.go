package doctor

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/check"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/rotation"
)

// workloads finds what no node can take: by labels and taints, and by the scheduler's own word.
func (n Node) workloads(ctx context.Context) (finding.List, error) {
	if n.API == nil {
		return nil, errNoAPI
	}
	misplaced, err := check.Placement(ctx, n.API)
	if err != nil {
		return nil, err
	}
	progress, _ := rotation.Read(os.ReadFile, node.CertificatesDir(n.Spec.Layout)) // operations reports a damaged one
	trusting, err := check.OldCATrusted(ctx, n.API, progress.CADropped)
	if err != nil {
		return nil, err
	}
	stuck := unschedulable{}
	err = kube.Pages(ctx, n.API, kube.Pods.Where("status.phase=Pending"), stuck.add)
	return slices.Concat(misplaced, trusting, stuck.findings()), err
}

// unschedulable has the pods' names by reason, since the replicas of a workload share theirs.
type unschedulable map[string][]string

func (byReason unschedulable) add(pods []corev1.Pod) error {
	for _, pod := range pods {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
				reason, _, _ := strings.Cut(c.Message, " preemption:")
				reason = strings.TrimSuffix(reason, " no new claims to deallocate,")
				byReason[reason] = append(byReason[reason], pod.Namespace+"/"+pod.Name)
			}
		}
	}
	return nil
}

func (byReason unschedulable) findings() (found finding.List) {
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		found = append(found, finding.Warnf("Unschedulable", "no node can take %s", strings.Join(firstFew(byReason[reason]), ", ")).Quoting(reason).
			Next("add or mend a node that fits, or change what the pods ask for"))
	}
	return found
}
