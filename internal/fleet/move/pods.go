package move

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
)

// A pod learns its node's address once, when it starts. One on the host's network also keeps it as its own status.podIP,
// which Services and monitoring go by. So such pods are replaced after a move.

func isLive(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

func isStatic(pod corev1.Pod) bool { return pod.Annotations[corev1.MirrorPodAnnotationKey] != "" }

// daemonSetOf is "" for a pod that no DaemonSet owns.
func daemonSetOf(pod corev1.Pod) types.UID {
	if owner := metav1.GetControllerOf(&pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.UID
	}
	return ""
}

// isStale reports a pod on the host's network with an address that its Node does not have.
func isStale(pod corev1.Pod, own *corev1.Node) bool {
	addresses := survey.Addresses(own)
	isOld := func(ip corev1.PodIP) bool { return !slices.Contains(addresses, ip.IP) }
	return pod.Spec.HostNetwork && isLive(pod) && len(addresses) > 0 && slices.ContainsFunc(pod.Status.PodIPs, isOld)
}

// knowsAddress reports a pod that was told its node's address.
func knowsAddress(pod corev1.Pod) bool {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.FieldRef != nil && strings.HasPrefix(from.FieldRef.FieldPath, "status.hostIP") {
				return true
			}
		}
	}
	return pod.Spec.HostNetwork
}

func isReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// withStalePods finds the nodes whose kubelets have taken a new address by themselves, and left kube-proxy or the pod network behind.
func withStalePods(ctx context.Context, s *survey.Snapshot) (survey.Hosts, error) {
	pods, err := kube.FindAll[corev1.Pod](ctx, s.Cluster.API, kube.Pods.System().Where("spec.hostNetwork=true"))
	behind := map[string]bool{}
	for _, pod := range pods {
		own := s.Node(pod.Spec.NodeName)
		if own == nil || daemonSetOf(pod) == "" || !isStale(pod, own) {
			continue
		}
		// While the cluster gives up its second IP family, a pod keeps that address until its node's turn.
		if !s.ChangingPodRanges() || !slices.Contains(survey.Addresses(own), pod.Status.PodIP) {
			behind[own.Name] = true
		}
	}
	return s.Members().Where(func(h *survey.Host) bool {
		own := s.Node(h.Facts.Name)
		return behind[h.Facts.Name] || own != nil && s.Cluster.Spec.RunsFlannel() && staleTunnel(own) != ""
	}), err
}

// look reads the Node and its pods.
func (s settling) look(ctx context.Context, r *engine.Run) (own *corev1.Node, pods []corev1.Pod, err error) {
	err = kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
		if own, err = s.node(ctx, r); err != nil {
			return err
		}
		pods, err = kube.List[corev1.Pod](ctx, r.API(), kube.Pods.Where("spec.nodeName="+own.Name))
		return err
	})
	return own, pods, err
}

// hasStaleStaticPods says whether the kubelet must restart once more. It gives its static pods the address that the Node had when it started.
func (s settling) hasStaleStaticPods(ctx context.Context, r *engine.Run, _ *agent.RefreshKubelet) (bool, error) {
	own, pods, err := s.look(ctx, r)
	return slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return isStatic(pod) && isStale(pod, own) }), err
}

// replacePods deletes only DaemonSets' pods. A drain has moved the others, and without one they are the operator's to restart.
func (s settling) replacePods(ctx context.Context, r *engine.Run, step engine.Step) error {
	own, pods, err := s.look(ctx, r)
	if err != nil {
		return err
	}
	changed := s.changed || staleTunnel(own) != "" || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return isStale(pod, own) })
	var replaced []corev1.Pod
	var left []string
	for _, pod := range pods {
		switch {
		case !changed || !isLive(pod) || isStatic(pod) || !knowsAddress(pod):
		case daemonSetOf(pod) != "":
			replaced = append(replaced, pod)
		case !pod.Spec.HostNetwork || isStale(pod, own):
			left = append(left, pod.Namespace+"/"+pod.Name)
		}
	}
	if left != nil {
		stale := finding.Warnf(unsettledFinding, "these pods may still use the node's old address: %s", strings.Join(left, ", "))
		r.Warn(stale.Next("delete them, so that their controllers start them anew"), s.host)
	}
	for _, pod := range replaced {
		r.Note(step, "replacing the pod "+pod.Namespace+"/"+pod.Name)
		if err := r.API().Discard(ctx, kube.Pods.In(pod.Namespace).Named(pod.Name)); err != nil {
			return err
		}
	}
	return s.await(ctx, r, "a pod", "see `kubectl get pods -A -o wide` for this node", func(ctx context.Context) error {
		own, pods, err := s.look(ctx, r)
		if err != nil {
			return err
		}
		return awaited(replaced, pods, own)
	})
}

// awaited is nil once each pod has a successor that is as well as it was, and no static pod has an old address.
func awaited(replaced, pods []corev1.Pod, own *corev1.Node) error {
	for _, old := range replaced {
		succeeds := func(pod corev1.Pod) bool {
			return daemonSetOf(pod) == daemonSetOf(old) && pod.UID != old.UID && isLive(pod) && !isStale(pod, own) && (isReady(pod) || !isReady(old))
		}
		if !slices.ContainsFunc(pods, succeeds) {
			return fmt.Errorf("%s/%s has no successor that is ready", old.Namespace, old.Name)
		}
	}
	for _, pod := range pods {
		if isStatic(pod) && isStale(pod, own) {
			return fmt.Errorf("%s/%s still has the address %s", pod.Namespace, pod.Name, pod.Status.PodIP)
		}
	}
	return nil
}
