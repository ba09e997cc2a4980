// Package cri talks to the container runtime over its CRI socket.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/internal/wait"
)

// Causes that callers tell apart with errors.Is.
var (
	// ErrUnreachable means that nothing answers at the socket.
	ErrUnreachable = errors.New("the container runtime does not answer")
	// ErrNoCRI means that something answers but does not serve CRI v1, as when containerd's plugin is disabled.
	ErrNoCRI = errors.New("the container runtime does not serve CRI v1")
)

const (
	// queryTimeout keeps a hung runtime from hanging us. Pulls have no limit but the caller's.
	queryTimeout = 20 * time.Second
	stopTimeout  = 2 * time.Minute
	attempts     = 5
)

// Runtime is a connection to a container runtime. It is safe for concurrent use.
type Runtime struct {
	conn       *grpc.ClientConn
	pods       runtimeapi.RuntimeServiceClient
	images     runtimeapi.ImageServiceClient
	retryPause time.Duration
}

// Dial prepares a connection, which is made on first use and made again when the runtime restarts.
func Dial(socket string) (*Runtime, error) {
	address, err := addressOf(socket)
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, address) }),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", socket, err)
	}
	return &Runtime{
		conn: conn, pods: runtimeapi.NewRuntimeServiceClient(conn), images: runtimeapi.NewImageServiceClient(conn),
		retryPause: 250 * time.Millisecond,
	}, nil
}

// Close ends the connection.
func (r *Runtime) Close() { _ = r.conn.Close() }

// Condition is a runtime's verdict on itself, with its own reason when that is bad.
type Condition struct {
	Ready   bool
	Message string
}

// Containerd is the Name in containerd's Status.
const Containerd = "containerd"

// Status describes a runtime. A setting that it does not disclose is empty.
type Status struct {
	Name, Version    string
	Runtime, Network Condition
	// CgroupDriver is "systemd" or "cgroupfs".
	CgroupDriver string
	// HasRuntimeConfig says that it answers the RuntimeConfig call, so a kubelet can adopt its cgroup driver.
	HasRuntimeConfig bool
	// PauseImage is the one that it starts pods with. containerd 1.x discloses it.
	PauseImage string
}

// Status asks the runtime about itself.
func (r *Runtime) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	version, err := r.pods.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return Status{}, plain(err)
	}
	reply, err := r.pods.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if err != nil {
		return Status{}, plain(err)
	}
	s := Status{Name: version.GetRuntimeName(), Version: version.GetRuntimeVersion()}
	for _, c := range reply.GetStatus().GetConditions() {
		condition := Condition{Ready: c.GetStatus(), Message: cmp.Or(c.GetMessage(), c.GetReason())}
		switch c.GetType() {
		case runtimeapi.RuntimeReady:
			s.Runtime = condition
		case runtimeapi.NetworkReady:
			s.Network = condition
		}
	}
	s.CgroupDriver, s.PauseImage = disclosed(reply.GetInfo()["config"])
	config, err := r.pods.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return Status{}, plain(err)
	}
	s.HasRuntimeConfig = err == nil
	if linux := config.GetLinux(); linux != nil {
		s.CgroupDriver = driverName(linux.GetCgroupDriver() == runtimeapi.CgroupDriver_SYSTEMD)
	}
	return s, nil
}

// disclosed reads the free-form config in a verbose status, the only source for containerd 1.x.
func disclosed(configJSON string) (driver, pauseImage string) {
	var config struct {
		SandboxImage  string
		SystemdCgroup bool
		Containerd    struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct {
				RuntimeType string
				Options     struct{ SystemdCgroup bool }
			}
		}
	}
	if json.Unmarshal([]byte(configJSON), &config) != nil {
		return "", ""
	}
	if handler := config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName]; strings.HasPrefix(handler.RuntimeType, "io.containerd.runc.") {
		driver = driverName(handler.Options.SystemdCgroup || config.SystemdCgroup)
	}
	return driver, config.SandboxImage
}

func driverName(systemd bool) string {
	if systemd {
		return "systemd"
	}
	return "cgroupfs"
}

// HasImage reports whether an image is present.
func (r *Runtime) HasImage(ctx context.Context, image string) (bool, error) {
	id, err := r.ImageID(ctx, image)
	return id != "", err
}

// Snapshotter is the one in which containerd unpacks the kubelet's images.
func (r *Runtime) Snapshotter(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	for _, disk := range reply.GetImageFilesystems() {
		if _, name, found := strings.Cut(disk.GetFsId().GetMountpoint(), "io.containerd.snapshotter.v1."); found {
			return name, nil
		}
	}
	return "overlayfs", plain(err)
}

// ImageID is "" for an image that is not present.
func (r *Runtime) ImageID(ctx context.Context, image string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}})
	return reply.GetImage().GetId(), plain(err)
}

// Pull fetches an image, trying several times. The error is the runtime's last.
func (r *Runtime) Pull(ctx context.Context, image string) error {
	return r.retry(ctx, func() error {
		_, err := r.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	})
}

func (r *Runtime) retry(ctx context.Context, call func() error) error {
	for attempt := 1; ; attempt++ {
		err := call()
		if code := status.Code(err); code == codes.OK || code == codes.NotFound || code == codes.Unimplemented || attempt == attempts {
			return plain(err)
		}
		if wait.Sleep(ctx, time.Duration(attempt)*r.retryPause) != nil {
			return fmt.Errorf("%w; the last error was: %w", context.Cause(ctx), plain(err))
		}
	}
}

// plain keeps the runtime's words and drops gRPC's wrapping.
func plain(err error) error {
	s := status.Convert(err)
	switch s.Code() {
	case codes.OK:
		return nil
	case codes.Unavailable:
		message := s.Message()
		if _, cause, found := strings.Cut(message, "Error while dialing: "); found {
			if unquoted, err := strconv.Unquote(`"` + cause); err == nil {
				message = unquoted
			}
		}
		return fmt.Errorf("%w: %s", ErrUnreachable, message)
	case codes.Unimplemented:
		return fmt.Errorf("%w: %s", ErrNoCRI, s.Message())
	case codes.Canceled:
		return context.Canceled
	default:
		return errors.New(s.Message())
	}
}

// With dials the runtime for one piece of work.
func With(socket string, use func(*Runtime) error) error {
	runtime, err := Dial(socket)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return use(runtime)
}
