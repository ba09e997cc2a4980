package cri

import (
	"context"
	"encoding/json"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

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
