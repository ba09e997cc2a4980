package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/sandbox"
	"slipway/internal/wait"
)

// Host is a machine in a lab. Unless it is Bare, slipway and the real kubeadm, kubelet and kubectl are in
// /usr/bin, and the version's images are in containerd. It has sshd too, after `systemctl start ssh`.
type Host struct {
	Name string
	// IP is 192.0.2.10 for a lab's first host, .11 for the next, and so on. IPv6 is 2001:db8::10 and so on.
	IP, IPv6 string
	// Version is that of the kubelet that it started with, such as "1.34.3".
	Version string

	t    testing.TB
	host *sandbox.Host
	// body is the host's namespaces, or the VM that takes their place.
	body body
}

// body is what differs between a host of namespaces and a VM.
type body interface {
	// command returns a program of the host, and the way to start it.
	command(args []string) (cmd *exec.Cmd, begin func() error)
	WriteFile(path string, content []byte, mode fs.FileMode) error
	Boot(context.Context) error
	Stop() error
	Running() bool
}

type namespaces struct{ *sandbox.Host }

func (n namespaces) command(args []string) (*exec.Cmd, func() error) {
	cmd := sandbox.Command(context.Background(), args...)
	return cmd, func() error { return n.Do(cmd.Start) }
}

// Option changes what a new host holds.
type Option func(*hostOptions)

type hostOptions struct {
	version   string
	others    []string
	openRC    bool
	debian    bool
	bare, ssh bool
	vm        bool
	kind      Kind
	// carried maps paths on a VM to files and folders of the machine.
	carried map[string]string
	// customize has the last word on what the host holds.
	customize func(*sandbox.Software)
}

// Version picks the host's Kubernetes, such as "1.33.4".
func Version(version string) Option { return func(o *hostOptions) { o.version = version } }

// AlsoVersions adds the images of more versions, and their binaries at the paths that Program gives.
func AlsoVersions(versions ...string) Option {
	return func(o *hostOptions) { o.others = append(o.others, versions...) }
}

// OpenRC boots the host with OpenRC in place of systemd. Its containerd and kubelet use the cgroupfs driver.
func OpenRC() Option { return func(o *hostOptions) { o.openRC = true } }

// DebianRuntime leaves the host with Debian's containerd 1.6, runc and CNI plugins, in place of the bundle's.
func DebianRuntime() Option { return func(o *hostOptions) { o.debian = true } }

// SSH starts sshd at each boot. It lets the key of Lab.SSH in, as root and as SudoUser.
func SSH() Option { return func(o *hostOptions) { o.ssh = true } }

// Bare is a host with systemd and SSH alone: no runtime, CNI plugins, kubelet, slipway, units or images.
func Bare() Option { return func(o *hostOptions) { o.bare, o.ssh = true, true } }

// Customized lets a test lay the host out as another installer would.
func Customized(change func(*sandbox.Software)) Option {
	return func(o *hostOptions) { o.customize = change }
}

// Program is the path on a host of the kubeadm, kubelet or kubectl of one of its versions.
func Program(version, name string) string { return "/opt/kubernetes/" + version + "/" + name }

// Host boots one new host.
func (l *Lab) Host(name string, options ...Option) *Host {
	l.t.Helper()
	return l.Hosts([]string{name}, options...)[0]
}

// Hosts boots new hosts side by side.
func (l *Lab) Hosts(names []string, options ...Option) []*Host {
	l.t.Helper()
	chosen := hostOptions{version: DefaultVersion(), carried: map[string]string{}}
	for _, option := range options {
		option(&chosen)
	}
	software := l.software(chosen)
	if chosen.customize != nil {
		chosen.customize(&software)
	}
	var hosts []*Host
	var added []*sandbox.Host
	for _, name := range names {
		if chosen.ssh {
			software.SSH = l.newSSHKeys()
		}
		host, err := l.sandbox.AddHost(l.t.Context(), name, software)
		must(l.t, err)
		if chosen.ssh {
			l.trust(host.IP().String(), software.SSH.Host)
		}
		l.versions[name] = chosen.version
		wrapped := l.wrap(host, chosen.version)
		if hosts = append(hosts, wrapped); chosen.vm {
			l.emulate(wrapped, chosen)
		} else {
			added = append(added, host)
		}
	}
	must(l.t, l.sandbox.Boot(l.t.Context(), added))
	return hosts
}

func (l *Lab) wrap(host *sandbox.Host, version string) *Host {
	return &Host{Name: host.Name, IP: host.IP().String(), IPv6: host.IPv6().String(), Version: version, t: l.t, host: host, body: namespaces{host}}
}

func (l *Lab) software(chosen hostOptions) sandbox.Software {
	l.t.Helper()
	software := sandbox.NodeSoftware(l.Bundle(chosen.version), l.slipway)
	software.OpenRC = chosen.openRC
	if chosen.bare {
		return chosen.kind.software(sandbox.Software{OpenRC: chosen.openRC, Bare: true, PauseImage: software.PauseImage}, software.Runtime)
	}
	if chosen.debian {
		software.Runtime = nil
	}
	software.Programs[SlipwayAsKubeadm] = l.slipway
	for _, version := range chosen.others {
		software.Images = slices.Concat(software.Images, l.Bundle(version).Images())
	}
	for _, version := range append(chosen.others, chosen.version) {
		for _, name := range bundle.NodePrograms() {
			software.Programs[Program(version, name)] = l.Bundle(version).Binary(name)
		}
	}
	return software
}

// For returns the same host, failing a subtest instead of the test that made it.
func (h *Host) For(t testing.TB) *Host {
	same := *h
	same.t = t
	return &same
}

// Start runs a program in the background, in /root. Its name may come after NAME=VALUE settings.
func (h *Host) Start(args ...string) *Process {
	h.t.Helper()
	return h.StartWithInput("", args...)
}

// StartWithInput is Start with text on standard input.
func (h *Host) StartWithInput(input string, args ...string) *Process {
	h.t.Helper()
	cmd, begin := h.body.command(args)
	cmd.Stdin = strings.NewReader(input)
	return start(h.t, h.Name, args, cmd, begin)
}

// Try runs a program that may fail.
func (h *Host) Try(args ...string) Result {
	h.t.Helper()
	return h.Start(args...).Wait()
}

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(args ...string) string {
	h.t.Helper()
	return h.Start(args...).Succeed()
}

// Shell is Run for a bash script, which stops at its first failure.
func (h *Host) Shell(script string) string {
	h.t.Helper()
	return h.Run("bash", "-euo", "pipefail", "-c", script)
}

// Kubectl is Run for kubectl with the host's admin.conf.
func (h *Host) Kubectl(args ...string) string {
	h.t.Helper()
	return h.Run(sandbox.Kubectl(args...)...)
}

// TryKubectl is Try for kubectl with the host's admin.conf.
func (h *Host) TryKubectl(args ...string) Result {
	h.t.Helper()
	return h.Try(sandbox.Kubectl(args...)...)
}

// Apply creates or updates the objects of a manifest.
func (h *Host) Apply(manifest string) {
	h.t.Helper()
	h.StartWithInput(manifest, sandbox.Kubectl("apply", "--validate=false", "--filename=-")...).Succeed()
}

// WriteFile replaces a file, with mode 0600, making its folders as needed.
func (h *Host) WriteFile(path, content string) {
	h.t.Helper()
	must(h.t, h.body.WriteFile(path, []byte(content), 0o600))
}

// Upload copies a file of the machine to the host, as an executable.
func (h *Host) Upload(source, path string) {
	h.t.Helper()
	content, err := os.ReadFile(source)
	must(h.t, err)
	must(h.t, h.body.WriteFile(path, content, 0o755))
}

// DialSocket connects to a Unix socket of a host that is no VM.
func (h *Host) DialSocket(ctx context.Context, path string) (conn net.Conn, err error) {
	err = h.host.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// ReadFile returns a file that must exist.
func (h *Host) ReadFile(path string) string {
	h.t.Helper()
	return h.Run("cat", "--", path)
}

// Exists reports whether the host has the file or folder.
func (h *Host) Exists(path string) bool {
	h.t.Helper()
	return h.Run("sh", "-c", `if [ -e "$0" ] || [ -L "$0" ]; then echo yes; fi`, path) != ""
}

// Install puts programs of one of AlsoVersions in /usr/bin: those named, or all three. It restarts nothing.
func (h *Host) Install(version string, names ...string) {
	h.t.Helper()
	if len(names) == 0 {
		names = bundle.NodePrograms()
	}
	for _, name := range names {
		h.Run("ln", "--symbolic", "--force", Program(version, name), "/usr/bin/"+name)
	}
}

// ClusterConfig is a ClusterConfiguration for a cluster that starts on this host. Append more of its
// top-level fields if need be, and then ComponentConfigs.
func (h *Host) ClusterConfig() string {
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
controlPlaneEndpoint: %s:6443
networking: {podSubnet: 10.244.0.0/16}
`, h.Version, h.IP)
}

// Stop cuts the host's power. Its disk stays.
func (h *Host) Stop() {
	h.t.Helper()
	must(h.t, h.body.Stop())
}

// Boot restores the host's power.
func (h *Host) Boot() {
	h.t.Helper()
	must(h.t, h.body.Boot(h.t.Context()))
}

// Destroy cuts the host's power and removes its disk. The next new host gets its address.
func (h *Host) Destroy() {
	h.t.Helper()
	must(h.t, errors.Join(h.body.Stop(), h.host.Destroy()))
}

// KeepPowered boots the hosts again whenever they have shut down, as a machine's firmware does after a reboot.
// The function that it returns ends that, and gives the number of boots by name.
func (l *Lab) KeepPowered(hosts ...*Host) (stop func() map[string]int) {
	ctx, cancel := context.WithCancel(l.t.Context())
	boots, ended := map[string]int{}, make(chan struct{})
	go func() {
		defer close(ended)
		for wait.Sleep(ctx, 300*time.Millisecond) == nil {
			for _, h := range hosts {
				if h.body.Running() {
					continue
				}
				boots[h.Name]++
				if err := errors.Join(h.body.Stop(), h.body.Boot(l.t.Context())); err != nil {
					l.t.Errorf("%s does not boot: %v", h.Name, err)
					return
				}
			}
		}
	}()
	stop = func() map[string]int { cancel(); <-ended; return boots }
	l.t.Cleanup(func() { stop() })
	return stop
}
