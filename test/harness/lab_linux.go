package harness

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"slipway/internal/bundle"
	"slipway/internal/sandbox"
)

const (
	// ComponentConfigs are the kubelet and kube-proxy documents to append to the config of every init.
	ComponentConfigs = sandbox.ComponentConfigs
	// Endpoint is a load balancer that leads to the first running host that listens on port 6443.
	Endpoint = sandbox.Endpoint
	// MachineIP is the address at which hosts reach Lab.Listen and programs started with Lab.Start.
	MachineIP = "192.0.2.1"
	// SlipwayAsKubeadm is where each host has slipway under the name kubeadm.
	SlipwayAsKubeadm = "/opt/slipway/kubeadm"
	// BusyboxImage has a shell and busybox's tools.
	BusyboxImage = bundle.BusyboxImage
	// HAProxyImage runs haproxy.
	HAProxyImage = bundle.HAProxyImage
)

// Lab is a sandbox that lasts as long as one test.
type Lab struct {
	// OperatorEnv is more environment for Slipway.
	OperatorEnv []string

	t       testing.TB
	sandbox *sandbox.Sandbox
	slipway string
	bundles map[string]*bundle.Bundle
	ssh     *SSHClient
	vms     []*Host
	// versions are the hosts' Host.Version, by name.
	versions map[string]string
}

// New returns a lab with no hosts. It waits for any other lab on the machine to end.
func New(t testing.TB) *Lab {
	t.Helper()
	lab := newLab(t)
	must(t, lab.sandbox.StartSwitch(t.Context()))
	return lab
}

// newLab is a lab whose network has not started.
func newLab(t testing.TB) *Lab {
	t.Helper()
	lab := &Lab{t: t, slipway: Binary(t), bundles: map[string]*bundle.Bundle{}, versions: map[string]string{}, sandbox: Reserve(t)}
	lab.sandbox.Progress = lab.progress
	must(t, lab.sandbox.Create(false))
	return lab
}

// Reserve waits for the machine's one test sandbox, and returns it not yet made. It removes what a killed
// run left of it, and takes it down when the test ends. Only tests of the sandbox itself need this.
func Reserve(t testing.TB) *sandbox.Sandbox {
	t.Helper()
	box, err := sandbox.Named(bundle.DefaultCacheDir(), "e2e")
	must(t, err)
	must(t, os.MkdirAll(bundle.DefaultCacheDir(), 0o755))
	lock := flock.New(filepath.Join(bundle.DefaultCacheDir(), "e2e.lock"))
	must(t, lock.Lock())
	t.Cleanup(func() {
		defer func() { _ = lock.Unlock() }()
		if t.Failed() {
			logHosts(t, box)
		}
		must(t, box.Down())
	})
	must(t, box.Down())
	return box
}

// Binary is the slipway under test: $SLIPWAY_BINARY, or else a build of this checkout, made once in a process.
func Binary(t testing.TB) string {
	t.Helper()
	const variable = "SLIPWAY_BINARY"
	if os.Getenv(variable) == "" {
		module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
		must(t, err)
		path := filepath.Join(strings.TrimSpace(string(module)), "bin", "e2e", "slipway")
		build := exec.Command("go", "build", "-o", path, "slipway/cmd/slipway")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building slipway: %v\n%s", err, output)
		}
		must(t, os.Setenv(variable, path))
	}
	path, err := filepath.Abs(os.Getenv(variable))
	must(t, err)
	return path
}

// DefaultVersion is the Kubernetes that hosts get unless told otherwise, such as "1.34.3".
func DefaultVersion() string {
	if version := os.Getenv("SLIPWAY_TEST_VERSION"); version != "" {
		return strings.TrimPrefix(version, "v")
	}
	return strings.TrimPrefix(bundle.DefaultVersion, "v")
}

// Bundle returns the binaries and images of a Kubernetes version.
func (l *Lab) Bundle(version string) *bundle.Bundle {
	l.t.Helper()
	if l.bundles[version] == nil {
		made, err := bundle.Ensure(l.t.Context(), bundle.Options{
			Version: version, Source: bundle.Packages, CacheDir: bundle.DefaultCacheDir(), Progress: l.progress,
		})
		must(l.t, err)
		l.bundles[version] = made
	}
	return l.bundles[version]
}

func (l *Lab) progress(message string) { l.t.Log(message) }

// Dial connects from inside the lab's network. The address must hold an IP, not a name.
// It fits rest.Config.Dial and http.Transport.DialContext.
func (l *Lab) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = l.sandbox.InNetwork(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port, or any free one for 0, that hosts reach at the listener's address.
func (l *Lab) Listen(port int) net.Listener {
	l.t.Helper()
	return l.ListenAt(fmt.Sprintf("%s:%d", MachineIP, port))
}

// ListenAt opens a TCP address in the lab's network. Only programs started with Start reach one on loopback.
func (l *Lab) ListenAt(address string) (listener net.Listener) {
	l.t.Helper()
	must(l.t, l.sandbox.InNetwork(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	l.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Start runs a program of the machine, with the machine's files, inside the lab's network.
// It takes over the command's standard output and error.
func (l *Lab) Start(cmd *exec.Cmd) *Process {
	l.t.Helper()
	return start(l.t, "lab", cmd.Args, cmd, func() error { return l.sandbox.StartInNetwork(cmd) })
}

// Eventually tries until it succeeds, and fails the test with the last error once the time is up.
func Eventually(t testing.TB, timeout time.Duration, try func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for pause := 100 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still failing after %s: %v", timeout, err)
		}
		time.Sleep(pause)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const logsScript = `{
exec 2>&1
if command -v systemctl >/dev/null; then
  echo '--- kubelet';    journalctl -q -o cat -u kubelet | grep -vE '^I[0-9]|node .* not found' | tail -n 12
  echo '--- containerd'; journalctl -q -o cat -u containerd | grep level=error | tail -n 4
else
  tail -n 12 /var/log/kubelet/kubelet.log /var/log/containerd.log
fi
for log in /var/log/pods/*/*/*.log; do
  [ -s "$log" ] && echo "--- $log" && tail -n 4 "$log" | cut -d' ' -f4-
done
[ ! -e /etc/kubernetes/admin.conf ] || kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 3s get nodes,pods -A -o wide
} | cut -c1-320`

func logHosts(t testing.TB, box *sandbox.Sandbox) {
	hosts, _ := box.Hosts()
	for _, host := range hosts {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		logs, err := host.Output(ctx, nil, "sh", "-c", logsScript)
		cancel()
		if err != nil {
			logs = err.Error()
		}
		t.Logf("===== logs of %s\n%s", host.Name, logs)
	}
}

// Server is the path of a program that scripts/install-test-servers provides.
func Server(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(bundle.DefaultCacheDir(), "tools", "servers", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run `make test-servers`", err)
	}
	return path
}
