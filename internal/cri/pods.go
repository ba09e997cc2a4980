package cri

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/internal/wait"
)

// What the kubelet notes on a sandbox or a container, so that it can end a pod which the API no longer has.
const (
	sourceAnnotation  = "kubernetes.io/config.source"
	graceAnnotation   = "io.kubernetes.pod.terminationGracePeriod"
	preStopAnnotation = "io.kubernetes.container.preStopHandler"
)

// leastGrace is what the kubelet gives a container whose hook has used up its time.
const leastGrace = 2 * time.Second

// Pod is a sandbox, with the containers that run in it.
type Pod struct {
	ID, Name, Namespace string
	// Static marks the pod of a manifest, and Ready a sandbox that still has its process and its network.
	Static, Ready bool
	Running       []Process
}

// Process is a container that runs, and how its pod wants it ended.
type Process struct {
	ID, Name string
	Grace    time.Duration
	// PreStop is empty for a container that has no such hook.
	PreStop corev1.LifecycleHandler
}

// Pods lists every sandbox.
func (r *Runtime) Pods(ctx context.Context) ([]Pod, error) {
	sandboxes, err := r.sandboxes(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	filter := &runtimeapi.ContainerFilter{State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}}
	list, err := r.pods.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
	if err != nil {
		return nil, plain(err)
	}
	running := map[string][]Process{}
	for _, container := range list.GetContainers() {
		running[container.GetPodSandboxId()] = append(running[container.GetPodSandboxId()], processFrom(container))
	}
	var pods []Pod
	for _, sandbox := range sandboxes {
		pods = append(pods, Pod{
			ID:        sandbox.GetId(),
			Name:      sandbox.GetMetadata().GetName(),
			Namespace: sandbox.GetMetadata().GetNamespace(),
			Static:    sandbox.GetAnnotations()[sourceAnnotation] == "file",
			Ready:     sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY,
			Running:   running[sandbox.GetId()],
		})
	}
	return pods, nil
}

func processFrom(container *runtimeapi.Container) Process {
	notes := container.GetAnnotations()
	seconds, err := strconv.Atoi(notes[graceAnnotation])
	if err != nil {
		seconds = corev1.DefaultTerminationGracePeriodSeconds
	}
	process := Process{ID: container.GetId(), Name: container.GetMetadata().GetName(), Grace: time.Duration(seconds) * time.Second}
	_ = json.Unmarshal([]byte(notes[preStopAnnotation]), &process.PreStop) // most have none
	return process
}

// RunPreStop runs a hook that is a command or a pause, and returns what is left of the container's grace period.
func (r *Runtime) RunPreStop(ctx context.Context, process Process) (left time.Duration, err error) {
	deadline := time.Now().Add(process.Grace)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch hook := process.PreStop; {
	case hook.Sleep != nil:
		err = wait.Sleep(ctx, time.Duration(hook.Sleep.Seconds)*time.Second)
	case hook.Exec != nil:
		err = r.exec(ctx, process.ID, hook.Exec.Command)
	}
	return max(time.Until(deadline).Round(time.Second), leastGrace), err
}

func (r *Runtime) exec(ctx context.Context, id string, command []string) error {
	reply, err := r.pods.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: command})
	if err == nil && reply.GetExitCode() != 0 {
		return fmt.Errorf("exit status %d", reply.GetExitCode())
	}
	return plain(unlessGone(err))
}

// RemovePod stops and removes one sandbox, which undoes its network.
func (r *Runtime) RemovePod(ctx context.Context, id string) error { return plain(r.removePod(ctx, id)) }
