package cri

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve listens on a new socket. A nil runtime is a containerd whose CRI plugin is disabled.
func serve(t *testing.T, runtime *fakeRuntime) string {
	socket := newSocket(t)
	listener, err := listen(strings.TrimPrefix(socket, scheme))
	must(t, err)
	server := grpc.NewServer()
	if runtime != nil {
		runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return socket
}

func connect(t *testing.T, socket string) *Runtime {
	runtime, err := Dial(socket)
	must(t, err)
	runtime.retryPause = time.Millisecond
	t.Cleanup(runtime.Close)
	return runtime
}

type fakeRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	config string

	mu sync.Mutex
	// refusals is how often each pod still refuses to stop.
	refusals map[string]int
	removed  []string
}

func (*fakeRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "1.6.20"}, nil
}

func (f *fakeRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{
		Status: &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
			{Type: runtimeapi.RuntimeReady, Status: true}, {Type: runtimeapi.NetworkReady, Message: "no CNI"},
		}},
		Info: map[string]string{"config": f.config},
	}, nil
}

func (f *fakeRuntime) ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var pods []*runtimeapi.PodSandbox
	for id := range f.refusals {
		pods = append(pods, &runtimeapi.PodSandbox{Id: id, Metadata: &runtimeapi.PodSandboxMetadata{Namespace: "ns", Name: id}})
	}
	return &runtimeapi.ListPodSandboxResponse{Items: pods}, nil
}

func (f *fakeRuntime) StopPodSandbox(_ context.Context, r *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusals[r.GetPodSandboxId()]--; f.refusals[r.GetPodSandboxId()] >= 0 {
		return nil, errors.New("the network plugin failed")
	}
	return &runtimeapi.StopPodSandboxResponse{}, nil
}

func (f *fakeRuntime) RemovePodSandbox(_ context.Context, r *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	if r.GetPodSandboxId() == "gone" {
		return nil, status.Error(codes.NotFound, "no such pod")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.removed = append(f.removed, r.GetPodSandboxId())
	return &runtimeapi.RemovePodSandboxResponse{}, nil
}

func TestDetect(t *testing.T) {
	dead, first, second := newSocket(t), serve(t, nil), serve(t, nil)
	if got, err := detect([]string{dead, newSocket(t)}); got != dead {
		t.Errorf("with none listening: %q, %v", got, err)
	}
	if got, err := detect([]string{dead, first}); got != first {
		t.Errorf("with one listening: %q, %v", got, err)
	}
	if _, err := detect([]string{dead, first, second}); err == nil || !strings.HasSuffix(err.Error(), ": "+first+", "+second) {
		t.Errorf("with two listening: %v", err)
	}
}

func TestFailuresAreToldApart(t *testing.T) {
	if _, err := connect(t, newSocket(t)).Status(t.Context()); !errors.Is(err, ErrUnreachable) || strings.Contains(err.Error(), "desc =") {
		t.Errorf("with nothing listening: %v", err)
	}
	if _, err := connect(t, serve(t, nil)).Status(t.Context()); !errors.Is(err, ErrNoCRI) {
		t.Errorf("with the plugin disabled: %v", err)
	}
	if _, err := Dial("tcp://localhost:1"); err == nil || !strings.Contains(err.Error(), "not a runtime's address") {
		t.Errorf("with a foreign scheme: %v", err)
	}
}

func TestStatusReadsContainerdsConfig(t *testing.T) {
	const start = `{"sandboxImage":"pause:3.6","containerd":{"defaultRuntimeName":"a","runtimes":{"a":`
	for handler, driver := range map[string]string{
		`{"runtimeType":"io.containerd.runc.v2","options":{"SystemdCgroup":true}}`: "systemd",
		`{"runtimeType":"io.containerd.runc.v2","options":null}`:                   "cgroupfs",
		`{"runtimeType":"io.containerd.runhcs.v1"}`:                                "",
	} {
		got, err := connect(t, serve(t, &fakeRuntime{config: start + handler + "}}}"})).Status(t.Context())
		want := Status{
			Name: "containerd", Version: "1.6.20", Runtime: Condition{Ready: true}, Network: Condition{Message: "no CNI"},
			CgroupDriver: driver, PauseImage: "pause:3.6",
		}
		if got != want {
			t.Errorf("%s: got %+v, %v", handler, got, err)
		}
	}
}

func TestRemovePodsRetriesAndCarriesOn(t *testing.T) {
	fake := &fakeRuntime{refusals: map[string]int{"easy": 0, "gone": 0, "flaky": attempts - 1, "stuck": attempts}}
	err := connect(t, serve(t, fake)).RemovePods(t.Context())
	if err == nil || err.Error() != "remove pod ns/stuck: the network plugin failed" {
		t.Errorf("got %v", err)
	}
	if slices.Sort(fake.removed); !slices.Equal(fake.removed, []string{"easy", "flaky"}) {
		t.Errorf("removed %v", fake.removed)
	}
}

func TestLogTail(t *testing.T) {
	container := Container{LogPath: t.TempDir() + "/0.log"}
	must(t, os.WriteFile(container.LogPath, []byte(`2026-01-01T00:00:00Z stderr F too old
2026-01-01T00:00:01Z stderr P one long 
2026-01-01T00:00:01Z stderr F line
2026-01-01T00:00:02Z stderr F {"level":"fatal"}
{"log":"from Docker\n","stream":"stderr"}
`), 0o600))
	got, err := container.LogTail(4)
	if want := []string{"one long line", `{"level":"fatal"}`, "from Docker"}; !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}
