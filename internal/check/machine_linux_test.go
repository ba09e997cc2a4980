package check

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	system "k8s.io/system-validators/validators"

	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
)

// fakeHost is a machine that passes every check until a test spoils it.
type fakeHost struct {
	*machine
	t         *testing.T
	service   fakeService
	status    cri.Status
	statusErr error
	free      uint64
}

type fakeService struct {
	host.Service
	status host.Status
}

func (s fakeService) Status(context.Context) (host.Status, error) { return s.status, nil }
func (fakeService) Hints() host.Hints                             { return host.Hints{Enable: "enable it"} }

type wrote []string

func (w wrote) Wrote(path string) bool { return slices.Contains(w, path) }

func soundHost(t *testing.T) *fakeHost {
	h := &fakeHost{
		t: t, free: 50 << 30,
		service: fakeService{status: host.Status{Installed: true, Enabled: true}},
		status:  cri.Status{Name: "containerd", Runtime: cri.Condition{Ready: true}, CgroupDriver: "systemd"},
	}
	h.machine = &machine{
		root: t.TempDir(), cpus: 2, patience: 2 * time.Second, now: time.Now,
		privileged:    func() finding.List { return nil },
		kubelet:       func() (host.Service, error) { return h.service, nil },
		runtimeStatus: func(context.Context, string) (cri.Status, error) { return h.status, h.statusErr },
		verify:        func(system.SysSpec, []system.Validator) finding.List { return nil },
		lookPath:      func(name string) (string, error) { return name, nil },
		output:        func(context.Context, string, ...string) ([]byte, error) { return []byte("inactive\n"), nil },
		lookupHost:    func(context.Context, string) ([]string, error) { return nil, nil },
		firewall:      firewall.Host{Root: t.TempDir(), Has: func(string) bool { return false }},
		bind:          func(string) error { return nil },
		diskSpace:     func(string) (uint64, uint64, error) { return h.free, 100 << 30, nil },
	}
	h.write("/proc/meminfo", "MemTotal:        2000000 kB\n")
	h.write("/proc/swaps", "Filename Type Size Used Priority\n")
	h.write("/proc/sys/net/ipv4/ip_forward", "1\n")
	h.write("/etc/resolv.conf", "# nameserver 127.0.0.1\nnameserver 192.0.2.53\n")
	h.write("/sys/fs/cgroup/cgroup.controllers", "")
	h.write("/etc/machine-id", "mine\n")
	return h
}

func (h *fakeHost) write(path, content string) {
	h.t.Helper()
	if err := os.MkdirAll(filepath.Dir(h.root+path), 0o700); err != nil {
		h.t.Fatal(err)
	}
	if err := os.WriteFile(h.root+path, []byte(content), 0o600); err != nil {
		h.t.Fatal(err)
	}
}

func (h *fakeHost) cgroupV1() {
	if err := os.Remove(h.root + "/sys/fs/cgroup/cgroup.controllers"); err != nil {
		h.t.Fatal(err)
	}
}

func (h *fakeHost) swapOn() { h.write("/proc/swaps", "Filename Type\n/swap.img file\n") }
