package cli_test

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type pullingRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
	mu     sync.Mutex
	pulled []string
}

func (*pullingRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{}, nil
}

func (*pullingRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{}, nil
}

func (r *pullingRuntime) PullImage(_ context.Context, request *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pulled = append(r.pulled, request.GetImage().GetImage())
	return &runtimeapi.PullImageResponse{}, nil
}

func TestImagesPullAsksTheRuntimeForEachListedImage(t *testing.T) {
	dir, err := os.MkdirTemp("", "cri") // t.TempDir can pass the length limit of a socket's path
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", dir+"/sock")
	if err != nil {
		t.Fatal(err)
	}
	server, runtime := grpc.NewServer(), &pullingRuntime{}
	runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	runtimeapi.RegisterImageServiceServer(server, runtime)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	file := oneDocument(t, "InitConfiguration", `nodeRegistration: {criSocket: "unix://`+dir+`/sock"}`)
	_, listed, _ := runConfig(t, "kubeadm", "images", "list", "--config", file)
	status, stdout, stderr := runConfig(t, "kubeadm", "images", "pull", "--config", file)
	if want := strings.Fields(listed); status != 0 || len(want) != 7 || !slices.Equal(runtime.pulled, want) {
		t.Fatalf("status %d, pulled %q, listed %q\n%s", status, runtime.pulled, want, stderr)
	}
	if got := strings.ReplaceAll(stdout, "[config/images] Pulled ", ""); got != listed {
		t.Errorf("printed:\n%s", stdout)
	}

	status, _, stderr = runConfig(t, "kubeadm", "images", "pull", "--config", file, "--cri-socket", "unix://"+dir+"/none")
	if status != 1 || !strings.Contains(stderr, dir+"/none cannot be used") {
		t.Errorf("with no runtime: status %d\n%s", status, stderr)
	}
}
