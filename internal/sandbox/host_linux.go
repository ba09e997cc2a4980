package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	machine "slipway/internal/host"
	"slipway/internal/wait"
)

// Hosts are numbered upwards from the first, and the number is the end of their addresses.
const (
	firstHostNumber = 10
	maxHosts        = 90
)

const hostPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Host is one machine of a sandbox. Its exported fields are the content of host.json.
type Host struct {
	Name   string `json:"name"`
	Number int    `json:"number"`
	OpenRC bool   `json:"openRC,omitempty"`
	// Address is set on a host that has moved. It takes the place of the IPv4 address that comes with the number.
	Address netip.Addr `json:"address,omitzero"`

	sandbox *Sandbox
}

const (
	hostsFolder = "hosts"
	recordName  = "host.json"
)

func (s *Sandbox) hostsDir() string { return filepath.Join(s.Dir(), hostsFolder) }

func (h *Host) path(name string) string { return filepath.Join(h.sandbox.hostsDir(), h.Name, name) }
func (h *Host) recordFile() string      { return h.path(recordName) }
func (h *Host) initProcess() process    { return process{dir: h.path("")} }

// IP is the host's IPv4 address.
func (h *Host) IP() netip.Addr { return cmp.Or(h.Address, ipv4(h.Number)) }

// IPv6 is the host's IPv6 address.
func (h *Host) IPv6() netip.Addr { return ipv6(h.Number) }

// Running reports whether the host has power.
func (h *Host) Running() bool {
	_, running := h.initProcess().pid()
	return running
}

// Hosts returns the sandbox's hosts in the order of their addresses.
func (s *Sandbox) Hosts() ([]*Host, error) {
	if _, err := s.load(); err != nil && (!errors.Is(err, fs.ErrNotExist) || !s.Exists()) {
		return nil, s.explainMissing(err)
	}
	names, err := subfolders(s.hostsDir())
	if err != nil {
		return nil, err
	}
	var hosts []*Host
	for _, name := range names {
		host := &Host{Name: name, sandbox: s}
		if err := readJSON(host.recordFile(), host); err == nil {
			hosts = append(hosts, host)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	slices.SortFunc(hosts, func(a, b *Host) int { return cmp.Compare(a.Number, b.Number) })
	return hosts, nil
}

// Host finds a host by name.
func (s *Sandbox) Host(name string) (*Host, error) {
	hosts, err := s.Hosts()
	if err != nil {
		return nil, err
	}
	names := make([]string, len(hosts))
	for i, host := range hosts {
		if host.Name == name {
			return host, nil
		}
		names[i] = host.Name
	}
	return nil, finding.Errorf("", "sandbox %q has no host %q", s.Name, name).
		Next("name one of: %s", strings.Join(names, ", "))
}

// AddHost makes a host's disk and gives it the lowest free address. The host has no power until Boot.
func (s *Sandbox) AddHost(ctx context.Context, name string, software Software) (*Host, error) {
	if err := checkName("host", name); err != nil {
		return nil, err
	}
	base, err := s.baseFor(ctx, software)
	if err != nil {
		return nil, err
	}
	var images string
	if !software.Bare {
		if images, err = s.imageStore(ctx, base, software); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	others, err := s.Hosts()
	if err != nil {
		return nil, err
	}
	host := &Host{Name: name, Number: firstHostNumber, OpenRC: software.OpenRC, sandbox: s}
	for _, other := range others {
		if other.Number == host.Number {
			host.Number++
		}
	}
	if len(others) == maxHosts || exists(host.path("")) {
		return nil, fmt.Errorf("sandbox %q is full, or already has a host %q", s.Name, name)
	}
	if err := host.makeDisk(base, software); err != nil {
		return nil, err
	}
	if software.Bare {
		err = os.Mkdir(host.path(containerdDir), 0o711)
	} else {
		err = cloneImageStore(ctx, images, host.path(containerdDir))
	}
	if err != nil {
		return nil, err
	}
	return host, writeJSON(host.recordFile(), host)
}

// Boot gives the host power, unless it has it, and waits until its services have started.
func (h *Host) Boot(ctx context.Context) error {
	if err := h.sandbox.StartSwitch(ctx); err != nil {
		return err
	}
	if pid, running := h.initProcess().pid(); running {
		return h.plugIn(pid) // the switch may be a new one
	}
	if err := h.Stop(); err != nil {
		return err
	}
	manager := h.serviceManager()
	err := launch[bootOrders]{
		helper:     hostHelper,
		namespaces: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWNET,
		prepare:    h.plugIn,
		orders:     bootOrders{Hostname: h.Name, Init: manager.init},
	}.start(ctx, h.initProcess())
	if err != nil {
		return err
	}
	const patience = 2 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = wait.Until(ctx, patience, func(context.Context) error {
		pid, running := h.initProcess().pid()
		if !running {
			return nil
		}
		// Until the helper has become the service manager, its root is still the machine's.
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if len(command) == 0 || bytes.HasPrefix(command, []byte(hostHelper)) {
			return errors.New("its file systems are not mounted")
		}
		_, err := h.Output(ctx, nil, "sh", "-c", manager.started)
		return err
	})
	if err == nil && !h.Running() {
		err = errors.New("its first process ended")
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		return finding.Errorf("", "host %s did not boot: %v", h.Name, err).Quoting(h.initProcess().log()...)
	}
	return err
}

// Stop cuts the host's power. Its disk stays, and its peers get no goodbye.
func (h *Host) Stop() error { return errors.Join(h.unplug(), h.initProcess().end()) }

// Destroy cuts the host's power and removes its disk.
func (h *Host) Destroy() error {
	if err := h.Stop(); err != nil {
		return err
	}
	return os.RemoveAll(h.path(""))
}

// Do calls work as if on the host: paths and sockets are the host's, but not in goroutines that it starts.
func (h *Host) Do(work func() error) error {
	pid, running := h.initProcess().pid()
	if !running {
		return finding.Errorf("", "host %s is stopped", h.Name).
			Next("start it with `slipway sandbox start --name %s %s`", h.sandbox.Name, h.Name)
	}
	return machine.InNamespaces(pid, []string{"net", "uts", "ipc", "pid", "mnt"}, work)
}

// Command describes a program to run on a host. Start it inside Host.Do, and wait for it outside.
// As in a shell, the program's name may come after NAME=VALUE settings.
func Command(ctx context.Context, args ...string) *exec.Cmd {
	// env looks the program up on the host's PATH; exec.Command would use the machine's.
	cmd := exec.CommandContext(ctx, "/usr/bin/env", append([]string{"--"}, args...)...)
	cmd.Dir = "/root"
	cmd.Env = []string{"HOME=/root", "USER=root", hostPath}
	cmd.WaitDelay = 2 * time.Second // for a daemon that it leaves behind with its output open
	return cmd
}

// Output runs a program on the host and returns its standard output. A failure carries its standard error.
func (h *Host) Output(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := Command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	if err := h.Do(cmd.Start); err != nil {
		return "", err
	}
	if err := cmd.Wait(); ctx.Err() != nil {
		return "", ctx.Err()
	} else if err != nil {
		// Only the program is named, as its arguments may hold a token.
		return "", finding.Errorf("", "%s failed on %s: %v", args[0], h.Name, err).Quoting(lastLines(stderr.String())...)
	}
	return stdout.String(), nil
}

// ReadFile reads a file of a running host.
func (h *Host) ReadFile(path string) (content []byte, err error) {
	err = h.Do(func() error {
		content, err = os.ReadFile(path)
		return err
	})
	return content, err
}

// WriteFile replaces a file of a running host, making its folders as needed.
func (h *Host) WriteFile(path string, content []byte, mode fs.FileMode) error {
	return h.Do(func() error { return atomicfile.Write(path, content, mode) })
}
