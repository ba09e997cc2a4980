package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/internal/host"
)

// The labels that the kubelet puts on every container.
const (
	podNameLabel      = "io.kubernetes.pod.name"
	podNamespaceLabel = "io.kubernetes.pod.namespace"
	podUIDLabel       = "io.kubernetes.pod.uid"
)

// State is where a container is in its life.
type State string

// The states of a container.
const (
	Created State = "created"
	Running State = "running"
	Exited  State = "exited"
	Unknown State = "unknown"
)

// Container is one run of one of a pod's containers. A time that has not come yet is zero.
type Container struct {
	ID, Name, Image string
	// PodUID of a static pod is a hash of its manifest.
	Pod, Namespace, PodUID string
	State                  State
	// Attempt counts from 0, and begins again when the manifest changes.
	Attempt  int
	ExitCode int
	// Reason and Message are the runtime's, and are all there is when the program could not be started.
	Reason, Message            string
	Created, Started, Finished time.Time
	LogPath                    string
}

// Containers lists the containers of the pods with a name, or of all pods for "". The newest comes first.
func (r *Runtime) Containers(ctx context.Context, pod string) ([]Container, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	filter := &runtimeapi.ContainerFilter{}
	if pod != "" {
		filter.LabelSelector = map[string]string{podNameLabel: pod}
	}
	list, err := r.pods.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
	if err != nil {
		return nil, plain(err)
	}
	var containers []Container
	for _, listed := range list.GetContainers() {
		reply, err := r.pods.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: listed.GetId()})
		if status.Code(err) == codes.NotFound {
			continue // the kubelet has just collected it
		}
		if err != nil {
			return nil, plain(err)
		}
		containers = append(containers, containerFrom(reply.GetStatus()))
	}
	slices.SortFunc(containers, func(a, b Container) int { return b.Created.Compare(a.Created) })
	return containers, nil
}

func containerFrom(s *runtimeapi.ContainerStatus) Container {
	states := map[runtimeapi.ContainerState]State{
		runtimeapi.ContainerState_CONTAINER_CREATED: Created,
		runtimeapi.ContainerState_CONTAINER_RUNNING: Running,
		runtimeapi.ContainerState_CONTAINER_EXITED:  Exited,
	}
	moment := func(nanos int64) time.Time {
		if nanos <= 0 {
			return time.Time{}
		}
		return time.Unix(0, nanos)
	}
	labels := s.GetLabels()
	return Container{
		ID: s.GetId(), Name: s.GetMetadata().GetName(), Image: s.GetImage().GetImage(),
		Pod: labels[podNameLabel], Namespace: labels[podNamespaceLabel], PodUID: labels[podUIDLabel],
		State: cmp.Or(states[s.GetState()], Unknown), Attempt: int(s.GetMetadata().GetAttempt()),
		ExitCode: int(s.GetExitCode()), Reason: s.GetReason(), Message: s.GetMessage(),
		Created: moment(s.GetCreatedAt()), Started: moment(s.GetStartedAt()), Finished: moment(s.GetFinishedAt()),
		LogPath: s.GetLogPath(),
	}
}

// LogTail returns up to count of the last lines that the container printed, oldest first.
func (c Container) LogTail(count int) ([]string, error) {
	records, err := host.LastLines(c.LogPath, count)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	for _, record := range records {
		text.WriteString(logText(record))
	}
	return strings.FieldsFunc(text.String(), func(r rune) bool { return r == '\n' }), nil
}

// logText unwraps "TIME STREAM F|P TEXT", where P marks part of a long line, or Docker's JSON.
func logText(record string) string {
	var docker struct{ Log string }
	if json.Unmarshal([]byte(record), &docker) == nil {
		return docker.Log
	}
	fields := strings.SplitN(record, " ", 4)
	switch {
	case len(fields) < 4:
		return "\n"
	case strings.HasPrefix(fields[2], "P"):
		return fields[3]
	}
	return fields[3] + "\n"
}

// Command is the command line that a container was started with. It is nil when the runtime does not disclose it.
func (r *Runtime) Command(ctx context.Context, id string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.pods.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return nil, plain(unlessGone(err))
	}
	var info struct {
		RuntimeSpec struct{ Process struct{ Args []string } }
	}
	_ = json.Unmarshal([]byte(reply.GetInfo()["info"]), &info) // its form is each runtime's own
	return info.RuntimeSpec.Process.Args, nil
}

// StopContainer ends a container, killing it after grace. The kubelet then starts a static pod's again.
func (r *Runtime) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+stopTimeout)
	defer cancel()
	_, err := r.pods.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(grace.Seconds())})
	return plain(unlessGone(err))
}

// RemoveContainer deletes a container that has ended. Its log stays.
func (r *Runtime) RemoveContainer(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	_, err := r.pods.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	return plain(unlessGone(err))
}

// RemovePods stops and removes every pod with its containers. One that fails does not hold back the others.
func (r *Runtime) RemovePods(ctx context.Context) error {
	// A pod that the kubelet asked for just before it stopped shows up only once it has been made.
	for range removalRounds {
		pods, err := r.sandboxes(ctx)
		if err != nil || len(pods) == 0 {
			return err
		}
		if err := r.removeAll(ctx, pods); err != nil {
			return err
		}
	}
	return errors.New("new pods keep appearing, so a kubelet is still running")
}

const removalRounds = 5

// RemoveStaticPods is RemovePods for the control plane's components alone, under whatever name the node had.
func (r *Runtime) RemoveStaticPods(ctx context.Context, components []string) error {
	pods, err := r.sandboxes(ctx)
	if err != nil {
		return err
	}
	return r.removeAll(ctx, slices.DeleteFunc(pods, func(pod *runtimeapi.PodSandbox) bool {
		return pod.GetAnnotations()["kubernetes.io/config.source"] != "file" || !slices.Contains(components, pod.GetLabels()["component"])
	}))
}

// PodIsUp reports whether the kubelet still keeps a pod of this name, even one whose containers have all exited.
func (r *Runtime) PodIsUp(ctx context.Context, name string) (bool, error) {
	pods, err := r.sandboxes(ctx)
	return slices.ContainsFunc(pods, func(pod *runtimeapi.PodSandbox) bool {
		return pod.GetMetadata().GetName() == name && pod.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	}), err
}

func (r *Runtime) removeAll(ctx context.Context, pods []*runtimeapi.PodSandbox) error {
	failures := make([]error, len(pods))
	var group errgroup.Group
	group.SetLimit(16)
	for i, pod := range pods {
		group.Go(func() error {
			if err := r.retry(ctx, func() error { return r.removePod(ctx, pod.GetId()) }); err != nil {
				failures[i] = fmt.Errorf("remove pod %s/%s: %w", pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), err)
			}
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(failures...))
}

func (r *Runtime) sandboxes(ctx context.Context) ([]*runtimeapi.PodSandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	list, err := r.pods.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	return list.GetItems(), plain(err)
}

func (r *Runtime) removePod(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	if _, err := r.pods.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id}); unlessGone(err) != nil {
		return err
	}
	_, err := r.pods.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	return unlessGone(err)
}

func unlessGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
