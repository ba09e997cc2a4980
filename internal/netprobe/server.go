package netprobe

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/kube"
	"slipway/internal/wait"
)

const (
	// Greeting is in each server's log, and in the file that Exec reads.
	Greeting = "slipway-test-pod"
	// kubeletTimeout allows for a new kubelet's serving certificate, and for a host that is emulated.
	kubeletTimeout = 2 * time.Minute
)

// Server is a test pod that runs.
type Server struct {
	Node string
	path kube.Path
}

func serversOf(pods []corev1.Pod) []Server {
	var servers []Server
	for _, pod := range pods {
		servers = append(servers, Server{Node: pod.Spec.NodeName, path: kube.Pods.In(pod.Namespace).Named(pod.Name)})
	}
	return servers
}

// ReadLog takes the way of `kubectl logs`, through an API server.
func (s Server) ReadLog(ctx context.Context, api *kube.Client) error {
	return awaitGreeting(ctx, func(ctx context.Context) ([]byte, error) { return api.Raw(ctx, s.path+"/log") })
}

// Exec takes the way of `kubectl exec`.
func (s Server) Exec(ctx context.Context, api *kube.Client) error {
	return awaitGreeting(ctx, func(ctx context.Context) ([]byte, error) { return api.Exec(ctx, s.path, "cat", "/www/small") })
}

func awaitGreeting(ctx context.Context, read func(context.Context) ([]byte, error)) error {
	return wait.Every(time.Second).Until(ctx, kubeletTimeout, func(ctx context.Context) error {
		output, err := read(ctx)
		if err == nil && !strings.Contains(string(output), Greeting) {
			return fmt.Errorf("the answer %.80q lacks what the pod has written", output)
		}
		return err
	})
}
