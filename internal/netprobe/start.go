package netprobe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	// startTimeout allows for a pull of the image, and for a host that is emulated.
	startTimeout = 5 * time.Minute
	poll         = wait.Every(300 * time.Millisecond)
)

// cause is why a pod has not done its work.
type cause int

const (
	// starting is the only one that may pass.
	starting cause = iota
	ended
	noImage
	// turnedAway is a kubelet's refusal, as on a node that is full.
	turnedAway
)

type obstacle struct {
	node, pod string
	cause     cause
	says      string
}

var errStarting = errors.New("pods are still starting")

// start returns the pods that got as far as done, in their order, and what stopped the others.
func (p probe) start(
	ctx context.Context, pods []*corev1.Pod, timeout time.Duration, done func(*corev1.Pod) bool,
) (finished []corev1.Pod, obstacles []obstacle, err error) {
	for _, pod := range pods {
		if _, err := create(ctx, p.api, kube.Pods.In(p.namespace), pod); err != nil {
			return nil, nil, err
		}
	}
	err = poll.Until(ctx, timeout, func(ctx context.Context) error {
		listed, err := kube.List[corev1.Pod](ctx, p.api, kube.Pods.In(p.namespace))
		if err != nil {
			return err
		}
		byName := map[string]*corev1.Pod{}
		for i := range listed {
			byName[listed[i].Name] = &listed[i]
		}
		finished, obstacles = nil, nil
		for _, made := range pods {
			now := byName[made.Name]
			if now != nil && done(now) {
				finished = append(finished, *now)
				continue
			}
			why, says := holdsUp(now)
			obstacles = append(obstacles, obstacle{node: made.Spec.NodeName, pod: made.Name, cause: why, says: says})
		}
		if slices.ContainsFunc(obstacles, func(o obstacle) bool { return o.cause == starting }) {
			return errStarting
		}
		return nil
	})
	if errors.Is(err, errStarting) {
		p.addEvents(ctx, obstacles)
		return finished, obstacles, ctx.Err()
	}
	if err != nil {
		return nil, nil, err
	}
	return finished, obstacles, nil
}

func isServing(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != ""
}

func holdsUp(pod *corev1.Pod) (why cause, says string) {
	if pod == nil {
		return ended, "it was deleted"
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return turnedAway, pod.Status.Reason + " " + pod.Status.Message
	}
	for _, container := range pod.Status.ContainerStatuses {
		waiting, terminated := container.State.Waiting, container.State.Terminated
		switch {
		case waiting != nil && (strings.Contains(waiting.Reason, "Image") || waiting.Reason == "RegistryUnavailable"):
			return noImage, waiting.Reason + " " + waiting.Message
		case waiting != nil:
			return starting, waiting.Reason + " " + waiting.Message
		case terminated != nil:
			return ended, fmt.Sprintf("it ended with status %d %s", terminated.ExitCode, terminated.Message)
		}
	}
	return starting, cmp.Or(string(pod.Status.Phase), "its kubelet has not reported")
}

// addEvents quotes each pod's last event. A status says only ContainerCreating, whether the pod network fails or a pull hangs.
func (p probe) addEvents(ctx context.Context, obstacles []obstacle) {
	events, _ := kube.List[corev1.Event](ctx, p.api, kube.Events.In(p.namespace)) // the status has to do without them
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	last := map[string]corev1.Event{}
	for _, event := range events {
		last[event.InvolvedObject.Name] = event
	}
	for i, o := range obstacles {
		event, found := last[o.pod]
		if !found || o.cause != starting {
			continue
		}
		obstacles[i].says = event.Message
		if event.Reason == "Pulling" {
			obstacles[i].cause = noImage
		}
	}
}
