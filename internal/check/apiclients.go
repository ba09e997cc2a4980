package check

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

// APIClients names the workloads of those running pods that have a token for the API, and that match.
func APIClients(ctx context.Context, api *kube.Client, matches func(corev1.Pod) bool) ([]string, error) {
	names := map[string]bool{}
	err := kube.Pages(ctx, api, kube.Pods.Where("status.phase=Running"), func(pods []corev1.Pod) error {
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Spec.Volumes, hasToken) && matches(pod) {
				names[pod.Namespace+"/"+workloadName(pod)] = true
			}
		}
		return nil
	})
	return slices.Sorted(maps.Keys(names)), err
}

// APIClientsFrom names those that have run since before a time, and so may still hold the files of that time.
func APIClientsFrom(ctx context.Context, api *kube.Client, before time.Time) ([]string, error) {
	return APIClients(ctx, api, func(pod corev1.Pod) bool {
		containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		return slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool {
			return c.State.Running != nil && c.State.Running.StartedAt.Time.Before(before)
		})
	})
}

// OldCATrusted names the workloads that started before a rotation took the old CA out of their files.
func OldCATrusted(ctx context.Context, api *kube.Client, dropped time.Time) (finding.List, error) {
	if dropped.IsZero() {
		return nil, nil
	}
	names, err := APIClientsFrom(ctx, api, dropped)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	trusting := finding.Warnf("OldCATrusted", "%d workload(s) may still trust the CA from before the rotation, so whoever has its key can pose as the API to them", len(names)).
		Quoting(names...).
		Next("restart them, as with `kubectl rollout restart`, and at once if that key has leaked; they keep working meanwhile")
	return finding.List{trusting}, nil
}

func hasToken(volume corev1.Volume) bool {
	isToken := func(source corev1.VolumeProjection) bool { return source.ServiceAccountToken != nil }
	return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isToken)
}

func workloadName(pod corev1.Pod) string {
	if owner := metav1.GetControllerOf(&pod); owner != nil {
		return strings.TrimSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	return pod.Name
}
