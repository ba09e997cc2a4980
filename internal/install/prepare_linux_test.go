package install

import (
	"context"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/internal/cri"
	"slipway/internal/finding"
)

func TestARefusalComesBeforeAnyChange(t *testing.T) {
	theirContainerd := func(h testHost, version string, properties ...string) {
		h.write(h.root+"/usr/bin/containerd", "#!/bin/sh\ncase $1 in --version) echo containerd v"+version+" ;; *) cat $2 ;; esac\n")
		h.runtime.daemon.Program = h.root + "/usr/bin/containerd"
		for _, property := range properties {
			name, value, _ := strings.Cut(property, "=")
			h.write(h.systemd+"/containerd."+name, value)
		}
	}
	for remedy, arrange := range map[string]func(testHost, *Want){
		"needs 1.6.0 or later":           func(h testHost, _ *Want) { theirContainerd(h, "1.4.13") },
		"no containerd.service":          func(h testHost, _ *Want) { theirContainerd(h, "1.7.0", "LoadState=not-found") },
		"systemctl unmask containerd":    func(h testHost, _ *Want) { theirContainerd(h, "1.7.0", "LoadState=masked") },
		"`systemctl stop containerd`":    func(h testHost, _ *Want) { theirContainerd(h, "1.7.0", "ActiveState=active", "KillMode=mixed") },
		"the package that has ctr":       func(h testHost, _ *Want) { theirContainerd(h, "1.7.0") },
		"the runtime at /run/other.sock": func(h testHost, want *Want) { want.CRISocket, h.runtime.down = "/run/other.sock", cri.ErrUnreachable },
		"systemctl enable --now crio": func(h testHost, _ *Want) {
			h.write(h.root+"/usr/bin/crio", "")
			h.runtime.down = cri.ErrUnreachable
		},
		"the package that has podman": func(h testHost, want *Want) { want.CRISocket, h.runtime.status.Name = "/run/crio/crio.sock", "cri-o" },
	} {
		h := newHost(t)
		var options Options
		arrange(h, &options.Want)
		if _, err := h.try(h.bundle("1", "pause:1"), options); !strings.Contains(withRemedy(err), remedy) {
			t.Errorf("want %q in: %s", remedy, withRemedy(err))
		}
		h.want(h.root+"/proc/sys/net/ipv4/ip_forward", "0\n")
		h.want(h.root+containerdConfig, "")
		h.want(h.root+"/usr/bin/kubelet", "")
	}
}

func TestAContainerdThatRunsPodsKeepsItsConfig(t *testing.T) {
	h := newHost(t)
	h.write(h.root+"/usr/bin/containerd", "theirs")
	h.runtime.running = []cri.Container{{State: cri.Running}}
	h.install(h.bundle("1"), Options{Want: Want{Parts: []string{Runtime}}})
	h.want(h.root+containerdConfig, "")
	h.want(h.systemd+"/log", "")
}

// namedRuntime says its name over CRI, and no more.
type namedRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	name string
}

func (r namedRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: r.name}, nil
}

func (namedRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{}, nil
}

func TestOtherRuntimesImportWithTheirOwnProgram(t *testing.T) {
	for name, program := range map[string]string{"cri-o": "podman", "docker": "docker"} {
		h := newHost(t)
		socket := h.root + "/s"
		listener, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		runtimeapi.RegisterRuntimeServiceServer(server, namedRuntime{name: name})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)

		h.write(h.root+"/"+program, "#!/bin/sh\n{ echo \"$@\"; cat; } >\"$0.got\"\n")
		runtime := hostRuntime{socket: "unix://" + socket, find: func(program string) string { return h.root + "/" + program }}
		if err := runtime.Import(t.Context(), strings.NewReader("an archive")); err != nil {
			t.Fatal(err)
		}
		h.want(h.root+"/"+program+".got", "load\nan archive")
	}
}

// withRemedy is an error with its remedy.
func withRemedy(err error) string {
	if err == nil {
		return ""
	}
	return err.Error() + "; " + finding.From(err)[0].Remedy
}
