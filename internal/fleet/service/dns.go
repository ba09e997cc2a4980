package service

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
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

	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	// annotationReleased holds the hashLabel that a drain has taken from a pod.
	annotationReleased = "slipway/released-from"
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
	others := slices.DeleteFunc(all, func(other corev1.Pod) bool { return other.UID == pod.UID || other.Status.Phase == corev1.PodFailed })
	if slices.ContainsFunc(others, Serves) {
		return evictOne(ctx, n.API, pod)
	}
	// A single replica gets a successor only once its ReplicaSet misses it.
	if len(others) == 0 {
		if err := kube.Update(ctx, n.API, kube.Pods.System().Named(pod.Name), release); err != nil {
			return eviction{reason: err.Error(), lastDNS: true}
		}
	}
	return eviction{reason: "it is the only DNS pod that answers, so it stays until another is ready", lastDNS: true}
}

// release takes a pod out of its Deployment's ReplicaSet. Its Service selects by another label, so it goes on answering.
func release(pod *corev1.Pod) {
	if hash := pod.Labels[hashLabel]; hash != "" {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationReleased, hash)
		delete(pod.Labels, hashLabel)
	}
}

func isReleased(pod corev1.Pod) bool { return pod.Annotations[annotationReleased] != "" }

// takeBack undoes release. The ReplicaSet adopts the pod again, and deletes the one that it has too many.
func takeBack(pod *corev1.Pod) {
	if isReleased(*pod) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, hashLabel, pod.Annotations[annotationReleased])
		delete(pod.Annotations, annotationReleased)
	}
}

// takeBackDNS is for a node whose drain failed or was cut off.
func (n Node) takeBackDNS(ctx context.Context) error {
	pods, err := DNSPods(ctx, n.API)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if pod.Spec.NodeName != n.Name || !isReleased(pod) {
			continue
		}
		if err := kube.Update(ctx, n.API, kube.Pods.System().Named(pod.Name), takeBack); err != nil {
			return err
		}
	}
	return nil
}
