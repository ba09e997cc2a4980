package shutdown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/engine"
	"slipway/internal/fleet/service"
	"slipway/internal/fleet/survey"
	"slipway/internal/kube"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Record is in the cluster from just before a stop until a start has proved it.
const Record kube.Record[*Before] = "slipway-stop"

// Before is what worked when the cluster was stopped.
type Before struct {
	Time     time.Time `json:"time"`
	Operator string    `json:"operator"`
	// UnreadyNodes and UnreadyPods did not work then either. They are few, where those that did would not fit a ConfigMap.
	UnreadyNodes []string           `json:"unreadyNodes,omitempty"`
	UnreadyPods  []string           `json:"unreadyPods,omitempty"`
	Workloads    []service.Workload `json:"workloads,omitempty"`
}

// mostWorkloads keeps the record below a ConfigMap's limit. The pods of any further ones are still proved, node by node.
const mostWorkloads = 2000

func nameOf(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func isReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// shouldRun is false for a pod that has ended, is ending, or has no node.
func shouldRun(pod corev1.Pod) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return !ended && pod.DeletionTimestamp == nil && pod.Spec.NodeName != ""
}

// noteWhatWorks keeps the record of a stop that was cut off, which is from before any harm.
func noteWhatWorks(ctx context.Context, r *engine.Run, _ engine.Step) error {
	earlier, err := Record.Read(ctx, r.API())
	if err != nil || earlier != nil && r.Snapshot.Own().Any((*survey.Host).Stopped) {
		return err
	}
	pods, err := kube.FindAll[corev1.Pod](ctx, r.API(), kube.Pods)
	if err != nil {
		return err
	}
	before := &Before{Time: time.Now().UTC().Truncate(time.Second), Operator: r.Operator}
	for _, own := range r.Snapshot.Cluster.Nodes {
		if !render.IsReady(&own) {
			before.UnreadyNodes = append(before.UnreadyNodes, own.Name)
		}
	}
	for _, pod := range pods {
		if shouldRun(pod) && !isReady(pod) {
			before.UnreadyPods = append(before.UnreadyPods, nameOf(pod))
		}
	}
	if before.Workloads, err = service.WorkloadsBehind(ctx, r.API(), pods); err != nil {
		return err
	}
	before.Workloads = before.Workloads[:min(len(before.Workloads), mostWorkloads)]
	return Record.Write(ctx, r.API(), before)
}

// podsPause is the time between two looks at a node's pods, each of which asks the host.
const podsPause = 2 * time.Second

// awaitPods waits until a node's pods are ready again. before is nil if nothing says which of them were.
func awaitPods(ctx context.Context, r *engine.Run, step engine.Step, before *Before) error {
	if finding.Ignored(r.Ignored, service.WorkloadsFinding) {
		before = nil
	}
	timeout := r.Fleet.Rollout.DrainTimeout.Duration
	r.Note(step, "waiting until its pods are ready")
	err := wait.Every(podsPause).Until(ctx, timeout, func(ctx context.Context) error {
		pods, err := kube.List[corev1.Pod](ctx, r.API(), kube.Pods.Where("spec.nodeName="+step.On.Facts.Name))
		if err != nil {
			return err
		}
		running, err := engine.Ask(ctx, r.Session, step.On, agent.ListRunning{}, nil)
		if err != nil {
			return err
		}
		var problems []error
		for _, pod := range pods {
			problems = append(problems, checkPod(pod, running, before))
		}
		return errors.Join(problems...)
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(service.WorkloadsFinding, "its pods are not all back after %s; the cluster runs", timeout).
		Quoting(strings.Split(err.Error(), "\n")...).
		Next("see `slipway doctor` and `kubectl describe` of those pods, and run the same command again; "+
			"to go on without them, add --ignore-preflight-errors=%s", service.WorkloadsFinding)
}

// checkPod believes a pod's status only once the containers in it run on the host. Until its kubelet reports, it is that from before the stop.
func checkPod(pod corev1.Pod, running []string, before *Before) error {
	if !shouldRun(pod) {
		return nil
	}
	for _, container := range pod.Status.ContainerStatuses {
		_, id, _ := strings.Cut(container.ContainerID, "://")
		if container.Ready && isReady(pod) && !slices.Contains(running, id) {
			return fmt.Errorf("the kubelet has not reported on %s since the stop", nameOf(pod))
		}
	}
	if isReady(pod) || before == nil || slices.Contains(before.UnreadyPods, nameOf(pod)) || pod.CreationTimestamp.After(before.Time) {
		return nil
	}
	return fmt.Errorf("%s is not ready, and was before the stop", nameOf(pod))
}
