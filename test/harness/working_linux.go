package harness

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/layout"
	"slipway/internal/render"
)

// working names the parts of a lab's one cluster that work. It is empty if the lab has no cluster.
type working struct {
	// ControlPlanes are names of hosts.
	ControlPlanes []string
	ReadyNodes    []string
	// ReadyPods are given as namespace/name.
	ReadyPods []string
}

func whatWorks(t testing.TB, hosts []*Host) working {
	t.Helper()
	var found working
	for _, h := range hosts {
		if h.Exists(layout.Layout{}.Manifest(layout.APIServer)) {
			found.ControlPlanes = append(found.ControlPlanes, h.Name)
		}
	}
	for _, h := range hosts {
		if slices.Contains(found.ControlPlanes, h.Name) {
			Eventually(t, clusterPatience, func() (err error) {
				found.ReadyNodes, found.ReadyPods, err = h.readySince(time.Time{})
				return err
			})
			break
		}
	}
	return found
}

// await waits until the same parts work again. The API still shows what they reported before the boot, so times count.
func (w working) await(t testing.TB, hosts []*Host, booted time.Time) {
	t.Helper()
	var controlPlane *Host
	for _, h := range hosts {
		if slices.Contains(w.ControlPlanes, h.Name) {
			controlPlane = h
			Eventually(t, 2*clusterPatience, h.apiServerReady)
		}
	}
	if controlPlane == nil {
		return
	}
	Eventually(t, 2*clusterPatience, func() error { return controlPlane.leadersSince(booted) })
	Eventually(t, 2*clusterPatience, func() error {
		nodes, pods, err := controlPlane.readySince(booted)
		if err != nil {
			return err
		}
		ready := slices.Concat(nodes, pods)
		for _, name := range slices.Concat(w.ReadyNodes, w.ReadyPods) {
			if !slices.Contains(ready, name) {
				return fmt.Errorf("%s is not Ready again", name)
			}
		}
		return nil
	})
}

// apiServerReady asks the host's own server, whatever its admin.conf names.
func (h *Host) apiServerReady() error {
	return h.TryKubectl("--request-timeout=5s", "--server=https://"+h.IP+":6443", "--tls-server-name=kubernetes", "get", "--raw=/readyz").Err()
}

func getJSON[T any](h *Host, path string) (object T, err error) {
	result := h.TryKubectl("--request-timeout=10s", "get", "--raw="+path)
	if err := result.Err(); err != nil {
		return object, err
	}
	err = json.Unmarshal([]byte(result.Stdout), &object)
	return object, err
}

// leadersSince checks that a controller manager and a scheduler have been at work since a time.
func (h *Host) leadersSince(since time.Time) error {
	for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
		lease, err := getJSON[coordinationv1.Lease](h, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+name)
		if err != nil {
			return err
		}
		if lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(since) {
			return fmt.Errorf("no %s leads", name)
		}
	}
	return nil
}

// readySince lists the nodes that have reported Ready since a time, and the Ready pods whose containers started since.
func (h *Host) readySince(since time.Time) (nodes, pods []string, err error) {
	nodeList, err := getJSON[corev1.NodeList](h, "/api/v1/nodes")
	if err != nil {
		return nil, nil, err
	}
	for _, node := range nodeList.Items {
		condition := render.Readiness(&node)
		if condition.Status == corev1.ConditionTrue && !condition.LastHeartbeatTime.Time.Before(since) {
			nodes = append(nodes, node.Name)
		}
	}
	podList, err := getJSON[corev1.PodList](h, "/api/v1/pods")
	if err != nil {
		return nil, nil, err
	}
	unready := func(container corev1.ContainerStatus) bool {
		running := container.State.Running
		return !container.Ready || running == nil || running.StartedAt.Time.Before(since)
	}
	for _, pod := range podList.Items {
		containers := pod.Status.ContainerStatuses
		if pod.DeletionTimestamp == nil && len(containers) > 0 && !slices.ContainsFunc(containers, unready) {
			pods = append(pods, pod.Namespace+"/"+pod.Name)
		}
	}
	return nodes, pods, nil
}
