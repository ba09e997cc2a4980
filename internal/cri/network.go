package cri

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// OnPodNetwork reports a sandbox that has an address of its own. One that is gone has none.
func (r *Runtime) OnPodNetwork(ctx context.Context, id string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.pods.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	if err != nil {
		return false, plain(unlessGone(err))
	}
	return reply.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE, nil
}

// StopPod stops a sandbox, which gives its address back. The kubelet makes another, and keeps the pod's volumes and logs.
func (r *Runtime) StopPod(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	_, err := r.pods.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	return plain(unlessGone(err))
}

// MountedAt is the host's folder that a container has at a path, or "".
func (r *Runtime) MountedAt(ctx context.Context, id, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.pods.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	for _, mount := range reply.GetStatus().GetMounts() {
		if mount.GetContainerPath() == path {
			return mount.GetHostPath(), nil
		}
	}
	return "", plain(unlessGone(err))
}
