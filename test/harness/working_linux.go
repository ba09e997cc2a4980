package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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
	// Ready has the names of nodes, and of pods as namespace/name.
	Ready []string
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
			Eventually(t, clusterPatience, func() error {
				ready, err := h.readySince(time.Time{})
				found.Ready = slices.DeleteFunc(slices.Sorted(maps.Keys(ready)), func(name string) bool { return !ready[name] })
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
		now, err := controlPlane.readySince(booted)
		if err != nil {
			return err
		}
		for _, name := range w.Ready {
			// A static pod that had just been replaced was still in the API, and is gone now.
			if ready, exists := now[name]; exists && !ready {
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
// It deletes their Leases from before that, which the new ones would otherwise wait out for 15 seconds.
func (h *Host) leadersSince(since time.Time) error {
	var missing []error
	for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
		path := "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/" + name
		lease, err := getJSON[coordinationv1.Lease](h, path)
		if err != nil {
			missing = append(missing, err)
		} else if lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(since) {
			deleted := h.TryKubectl("--request-timeout=10s", "delete", "--raw="+path)
			missing = append(missing, fmt.Errorf("no %s leads", name), deleted.Err())
		}
	}
	return errors.Join(missing...)
}

// readySince tells of each node whether it has reported Ready since a time,
// and of each pod whether it is Ready with containers that started since.
func (h *Host) readySince(since time.Time) (map[string]bool, error) {
	nodes, err := getJSON[corev1.NodeList](h, "/api/v1/nodes")
	if err != nil {
		return nil, err
	}
	ready := map[string]bool{}
	for _, node := range nodes.Items {
		condition := render.Readiness(&node)
		ready[node.Name] = condition.Status == corev1.ConditionTrue && !condition.LastHeartbeatTime.Time.Before(since)
	}
	pods, err := getJSON[corev1.PodList](h, "/api/v1/pods")
	if err != nil {
		return nil, err
	}
	unready := func(container corev1.ContainerStatus) bool {
		running := container.State.Running
		return !container.Ready || running == nil || running.StartedAt.Time.Before(since)
	}
	for _, pod := range pods.Items {
		containers := pod.Status.ContainerStatuses
		ready[pod.Namespace+"/"+pod.Name] = len(containers) > 0 && !slices.ContainsFunc(containers, unready)
	}
	return ready, nil
}
