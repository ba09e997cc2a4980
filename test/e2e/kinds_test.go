//go:build e2e && long && linux

package e2e

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"slipway/internal/bundle"
	"slipway/test/harness"
)

// kindsFleet is one ordinary control plane, and a worker of each kind.
type kindsFleet struct {
	fleetFile
	cp      *harness.Host
	workers map[harness.Kind]*harness.Host
}

// newKindsFleet has the README's settings, and an upstream bundle. Workers are reached as a user with sudo.
func newKindsFleet(t *testing.T, kinds ...harness.Kind) kindsFleet {
	t.Helper()
	archive := upstreamBundle(t, harness.DefaultVersion())
	lab := harness.New(t)
	f := kindsFleet{cp: lab.Host("cp1", harness.Bare()), workers: map[harness.Kind]*harness.Host{}}
	f.fleetFile = fleetFile{
		lab: lab, version: f.cp.Version, archive: archive, hosts: []string{fleetLine(f.cp, "control-plane")},
		settings: "podNetwork: flannel\nprofile: hardened\nrenewCertificates: true\nbackups: {schedule: hourly, to: /var/backups/cluster}\n",
	}
	for _, kind := range kinds {
		f.workers[kind] = lab.Host(string(kind), harness.OfKind(kind))
		if kind != harness.ARM64 {
			f.hosts = append(f.hosts, fleetLine(f.workers[kind], "worker", "ssh: {user: "+harness.SudoUser+"}"))
		}
	}
	return f
}

// followRefusal wants the plan to refuse the host before any change, and runs the command of that finding's remedy there.
func (f kindsFleet) followRefusal(t *testing.T, h *harness.Host, name string) {
	t.Helper()
	result := f.start(t, "apply", "--yes").Wait()
	remedy := regexp.MustCompile(`(?s)` + regexp.QuoteMeta(h.Name) + `[^\n]*\[` + name + "\\].*?next: [^`\n]*`([^`]+)`").FindStringSubmatch(result.Stderr)
	if result.Status == 0 || remedy == nil {
		t.Fatalf("want the refusal %s, with a command: %s", name, result)
	}
	t.Log(result.Stderr)
	if f.cp.Exists("/etc/kubernetes") || h.Exists("/etc/systemd/system/kubelet.service") {
		t.Fatal("the refusal came after a change")
	}
	h.Run("sh", "-ec", remedy[1])
}

// joinRebootAndVerify is what every kind must pass.
func (f kindsFleet) joinRebootAndVerify(t *testing.T, flags ...string) {
	t.Helper()
	f.apply(t, flags...)
	workers := slices.Collect(maps.Values(f.workers))
	var names []string
	for _, worker := range workers {
		names = append(names, worker.Name)
	}
	stop := f.lab.KeepPowered(workers...)
	rebooted := f.start(t, "reboot", "--yes", "--hosts", strings.Join(names, ",")).Wait()
	t.Log(outlineOf(rebooted))
	if boots := stop(); rebooted.Status != 0 || len(boots) != len(workers) {
		t.Fatalf("the hosts that booted are %v: %s", boots, rebooted)
	}
	t.Log(f.start(t, "verify").Succeed())
	wantStatus(t, f.start(t, append([]string{"diff"}, flags...)...).Wait(), 0, "Nothing differs")
}

func TestHostsWithARuntimeOfTheirOwn(t *testing.T) {
	f := newKindsFleet(t, harness.DebianContainerd, harness.DockerContainerd, harness.ReadOnlyUsr)
	f.joinRebootAndVerify(t)
}

func TestHostsFromSmallImages(t *testing.T) {
	f := newKindsFleet(t, harness.Minimal, harness.Debian13)
	f.joinRebootAndVerify(t)
	for kind, worker := range f.workers {
		if found := worker.Try("sh", "-c", "command -v iptables || command -v nft").Stdout; found != "" {
			t.Errorf("the %s host has %s, so it proves nothing about a host without", kind, found)
		}
	}
}

func TestHostsWithAFirewall(t *testing.T) {
	f := newKindsFleet(t, harness.RHELLike, harness.UFW)
	rhel, ufw := f.workers[harness.RHELLike], f.workers[harness.UFW]
	wantContains(t, rhel.Shell("firewall-cmd --state"), "running")
	f.followRefusal(t, rhel, "KernelModule")
	f.joinRebootAndVerify(t)
	wantContains(t, rhel.Shell("getenforce; firewall-cmd --state; findmnt -no OPTIONS /var"), "Enforcing", "running", "noexec")
	wantContains(t, ufw.Run("ufw", "status"), "Status: active", "LIMIT")
}

// TestAnARM64Worker takes its programs from the packages source, which cross-compiles them.
// The host is sent the slipway that lies beside the operator's, as in a release's archive.
func TestAnARM64Worker(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the other hosts must be of another architecture")
	}
	made, err := bundle.Ensure(t.Context(), bundle.Options{
		Version: harness.DefaultVersion(), Source: bundle.Packages, Arch: "arm64", CacheDir: bundle.DefaultCacheDir(),
		Progress: func(message string) { t.Log(message) },
	})
	if err != nil {
		t.Fatal(err)
	}
	buildSlipwayBeside(t, "arm64")

	f := newKindsFleet(t, harness.ARM64)
	worker := f.workers[harness.ARM64]
	f.hosts = append(f.hosts, fleetLine(worker, "worker", "bundle: "+made.Dir))
	f.joinRebootAndVerify(t, "--ignore-preflight-errors=SandboxBundle")
	got := f.cp.Kubectl("-n", "kube-system", "run", "machine", "--rm", "--attach", "--quiet", "--restart=Never", "--pod-running-timeout=10m",
		"--image="+harness.BusyboxImage, `--overrides={"spec": {"nodeName": "arm64"}}`, "--", "uname", "-m")
	wantContains(t, got, "aarch64")
}

// buildSlipwayBeside compiles this checkout for another architecture, with the version of the slipway under test.
func buildSlipwayBeside(t *testing.T, arch string) {
	t.Helper()
	said, err := exec.Command(harness.Binary(t), "version").Output()
	if err != nil {
		t.Fatal(err)
	}
	version := strings.Fields(string(said))[1]
	path := filepath.Join(filepath.Dir(harness.Binary(t)), bundle.SlipwayName(arch))
	build := exec.Command("go", "build", "-ldflags=-X slipway/internal/cli.version="+version, "-o", path, "slipway/cmd/slipway")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Cleanup(func() { _ = os.Remove(path) })
}
