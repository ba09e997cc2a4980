package service

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
)

const (
	// dnsFinding can be ignored, which lets the last DNS pod go.
	dnsFinding = "ClusterDNS"

	dnsLabel = "k8s-app"
	dnsApp   = "kube-dns"
)

// DNSPods lists the pods of the cluster's DNS.
func DNSPods(ctx context.Context, api *kube.Client) ([]corev1.Pod, error) {
	return kube.FindAll[corev1.Pod](ctx, api, kube.Pods.System().Labelled(dnsLabel+"="+dnsApp))
}

// Serves reports a pod to which its Service sends requests.
func Serves(pod corev1.Pod) bool {
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, isReady)
}

// evictKeepingDNS holds the last DNS pod that answers back until another does.
// kubeadm gives CoreDNS no disruption budget, so the API would let them all go at once.
func (n Node) evictKeepingDNS(ctx context.Context, pod corev1.Pod) eviction {
	isDNS := pod.Namespace == metav1.NamespaceSystem && pod.Labels[dnsLabel] == dnsApp
	if !isDNS || !Serves(pod) || finding.Ignored(n.Ignored, dnsFinding) {
		return evictOne(ctx, n.API, pod)
	}
	n.DNSTurn.Lock()
	defer n.DNSTurn.Unlock()
	all, err := DNSPods(ctx, n.API)
	if err != nil {
		return eviction{reason: err.Error()}
	}
	others := slices.DeleteFunc(all, func(other corev1.Pod) bool { return other.UID == pod.UID })
	// A single replica has no other to wait for: its successor is made only once it has gone.
	if len(others) > 0 && !slices.ContainsFunc(others, Serves) {
		return eviction{reason: "it is the only DNS pod that answers, so it stays until another is ready", lastDNS: true}
	}
	return evictOne(ctx, n.API, pod)
}
