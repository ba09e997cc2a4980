//go:build e2e && linux

package e2e

import (
	"context"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/internal/bundle"
	"slipway/test/harness"
	"slipway/test/outside"
)

// These tests run no Kubernetes. A pod that is started through CRI proves the plugins, the cgroup driver and the pause image.

const (
	mainConfig  = "/etc/containerd/config.toml"
	plainBridge = `{"cniVersion": "1.0.0", "name": "test", "plugins": [
  {"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}`
)

var installRuntime = []string{"./slipway", "install", "--bundle=bundle", "--only=runtime,images"}

func wantPodToStart(t *testing.T, h *harness.Host) {
	t.Helper()
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return h.DialSocket(ctx, "/run/containerd/containerd.sock")
	}
	conn, err := grpc.NewClient("passthrough:///host", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	h.WriteFile("/etc/cni/net.d/10-test.conflist", plainBridge)
	pod := &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "test", Namespace: "test", Uid: "test"},
		Linux:    &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "system.slice"},
	}
	harness.Eventually(t, time.Minute, func() error {
		pod.Metadata.Attempt++
		_, err := runtimeapi.NewRuntimeServiceClient(conn).RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: pod})
		return err
	})
	wantContains(t, h.Run("systemctl", "list-units", "--type=scope", "--plain"), "cri-containerd-")
}

// giveSmallBundle gives a host slipway, and a bundle with the runtime and the pause image.
func giveSmallBundle(t *testing.T, lab *harness.Lab, h *harness.Host) {
	t.Helper()
	whole := lab.Bundle(h.Version)
	small := whole.Manifest
	programs := append(bundle.ContainerdPrograms(), "runc")
	small.Files = slices.DeleteFunc(slices.Clone(whole.Files), func(file bundle.File) bool {
		name := filepath.Base(file.Path)
		return !strings.HasPrefix(file.Path, bundle.PluginsFolder) && name != "pause.tar" && !slices.Contains(programs, name)
	})
	manifest, err := small.Encode()
	if err != nil {
		t.Fatal(err)
	}
	h.WriteFile("/root/bundle/"+bundle.ManifestName, string(manifest))
	for _, file := range small.Files {
		h.Upload(filepath.Join(whole.Dir, file.Path), "/root/bundle/"+file.Path)
	}
	h.Upload(harness.Binary(t), "/root/slipway")
}

func hostOfKind(t *testing.T, option harness.Option) (*harness.Lab, *harness.Host) {
	lab := harness.New(t)
	h := lab.Host("cp1", option)
	giveSmallBundle(t, lab, h)
	return lab, h
}

// planFor starts `diff` for a fleet of which the host is the only control plane.
func planFor(t *testing.T, lab *harness.Lab, h *harness.Host) harness.Result {
	f := fleetFile{lab: lab, version: h.Version, hosts: []string{fleetLine(h, "control-plane")}}
	return f.start(t, "diff").Wait()
}

func wantInstalledOnce(t *testing.T, h *harness.Host) {
	t.Helper()
	t.Log(h.Run(installRuntime...))
	wantContains(t, h.Run(append(installRuntime, "-o", "json")...), `"changes":[]`)
	wantPodToStart(t, h)
}

// startTheirContainer runs one beside CRI, as Docker does, and returns what tells that it still runs.
func startTheirContainer(h *harness.Host) (running func() string) {
	h.Shell(`ctr images import bundle/images/pause.tar
		ctr run --detach --null-io "$(ctr images list -q | grep -m1 pause)" theirs`)
	return func() string { return h.Run("ctr", "tasks", "list") }
}

func TestDebiansContainerdIsPrepared(t *testing.T) {
	lab, h := hostOfKind(t, harness.OfKind(harness.DebianContainerd))
	running := startTheirContainer(h)
	before, config := running(), h.ReadFile(mainConfig)
	planned := planFor(t, lab, h)
	t.Log(planned)
	wantStatus(t, planned, 1, `bin_dir = "/opt/cni/bin"`, "SystemdCgroup = true", "restart containerd")
	if strings.Contains(planned.Stderr, "CgroupDriver") || h.ReadFile(mainConfig) != config {
		t.Error("the plan warns of what it mends, or has changed the config")
	}

	h.Run("rm", "-r", "/usr/lib/cni") // their package is only recommended
	wantInstalledOnce(t, h)
	wantContains(t, h.ReadFile(mainConfig), strings.Replace(config, "/usr/lib/cni", "/opt/cni/bin", 1))
	wantContains(t, running(), before, "RUNNING")
}

func TestDockersContainerdIsPrepared(t *testing.T) {
	lab, h := hostOfKind(t, harness.OfKind(harness.DockerContainerd))
	running := startTheirContainer(h)
	before := running()
	h.WriteFile("/etc/systemd/system/docker.service", "[Unit]\nRequires=containerd.service\n[Service]\nExecStart=/bin/sleep infinity\n")
	h.Shell("systemctl daemon-reload; systemctl start docker")
	const remedy = "systemctl stop docker.service"
	wantStatus(t, planFor(t, lab, h), 2, remedy)
	wantRefusal(t, h.Try(installRuntime...), remedy)
	if h.Exists("/opt/cni/bin/bridge") {
		t.Error("a refused installation has changed the host")
	}

	h.Shell(remedy)
	wantStatus(t, planFor(t, lab, h), 1, "disabled_plugins = []", "enable CRI")
	wantInstalledOnce(t, h)
	wantContains(t, h.ReadFile(mainConfig), "#root = ")
	wantContains(t, running(), before, "RUNNING")
}

func TestAReadOnlyConfigIsCopied(t *testing.T) {
	lab, h := hostOfKind(t, harness.OfKind(harness.ReadOnlyUsr))
	if planned := planFor(t, lab, h); planned.Status != 1 || strings.Contains(planned.Stdout, "containerd") {
		t.Errorf("a config that is fit should stay: %s", planned)
	}

	// A containerd that is stopped is known by its unit. This one also has another snapshotter.
	h.Shell(`systemctl stop containerd
		mount -o remount,bind,rw /usr
		sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' /usr/share/containerd/config.toml
		printf '[plugins."io.containerd.grpc.v1.cri".containerd]\nsnapshotter = "native"\n' >>/usr/share/containerd/config.toml
		mount -o remount,bind,ro /usr`)
	h.WriteFile(mainConfig, "# forgotten\n")
	refused := h.Try(installRuntime...)
	wantRefusal(t, refused, "[ContainerdConfig]", "is there already")
	h.Shell(regexp.MustCompile("mv [^`]*").FindString(refused.Stderr))
	h.Run(installRuntime...)
	snapshots := func(snapshotter string) int {
		return strings.Count(h.Run("ctr", "-n", "k8s.io", "snapshots", "--snapshotter", snapshotter, "list"), "Committed")
	}
	if snapshots("native") == 0 || snapshots("overlayfs") > 0 {
		t.Error("the image is not unpacked for CRI's snapshotter")
	}
	h.Stop()
	h.Boot()
	wantInstalledOnce(t, h)
	wantContains(t, h.ReadFile(mainConfig), "Copied by slipway from /usr/share/containerd/config.toml", "native")
}

func TestAReadOnlyConfigGetsRegistries(t *testing.T) {
	const mirror = "registries: {docker.io: {mirrors: ['http://127.0.0.1:5000']}}\n"
	const noPulls = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration: {imagePullPolicy: Never}\n"
	for name, placed := range map[string]bool{"the system's": false, "a fleet's": true} {
		t.Run(name, func(t *testing.T) {
			_, h := hostOfKind(t, harness.OfKind(harness.ReadOnlyUsr))
			h.Run(installRuntime...)
			mark := "Copied by slipway"
			if placed {
				mark = "# of the fleet\n"
				h.WriteFile(mainConfig, mark+h.ReadFile("/usr/share/containerd/config.toml"))
				h.WriteFile("/var/lib/slipway/files.json", `{"version": 1, "files": {"`+mainConfig+`": {}}}`)
			}
			h.WriteFile(clusterFile, h.ClusterConfig()+noPulls+settingsHead+mirror+harness.ComponentConfigs)
			h.Run("./slipway", "init", "phase", "preflight", "--config", clusterFile, "--ignore-preflight-errors=all")
			wantContains(t, h.ReadFile(mainConfig), mark, `config_path = "/etc/containerd/certs.d"`)
			wantContains(t, h.Shell(`tr '\0' ' ' </proc/$(pidof containerd)/cmdline`), "--config "+mainConfig)
			wantPodToStart(t, h)
		})
	}
}

func TestAConfigThatAPackageLeftIsPrepared(t *testing.T) {
	_, h := hostOfKind(t, harness.Bare())
	h.WriteFile(mainConfig, "disabled_plugins = ['cri']\n[plugins.cri]\nrestrict_oom_score_adj = true\n[plugins.cri.cni]\nbin_dir = '/usr/lib/cni'\n")
	wantInstalledOnce(t, h)
}

// gpuDropIn has the version that `containerd config dump` prints, as NVIDIA's toolkit writes it. It also has the sandbox's one setting.
const gpuDropIn = `version = 4
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
`

// The host is bare, has a read-only /usr, and gets slipway's own config. Then it gets a GPU.
func TestInstallAsTheManualPrintsIt(t *testing.T) {
	page := readText(t, filepath.Join(checkout, "docs/bundles.md"))
	lines := strings.Split(strings.TrimSpace(pageBlock.FindStringSubmatch(page)[2]), "\n")
	home := t.TempDir()
	outside.Start(t, bundle.DefaultVersion).Slipway(t, home, strings.Fields(lines[0])[1:]...).Succeed()

	h := harness.New(t).Host("w1", harness.Bare())
	h.Upload(filepath.Join(home, "k8s.tar"), "/root/k8s.tar")
	h.Upload(harness.Binary(t), "/root/tools/slipway")
	h.Shell("rm " + mainConfig + "; mount --bind -o ro /usr /usr")
	for _, line := range lines[1:] {
		h.Shell("PATH=$PATH:/root/tools; " + line)
	}
	h.Shell("/opt/bin/slipway version; /opt/bin/kubelet --version; systemctl is-enabled containerd kubelet")

	wantContains(t, h.ReadFile(mainConfig), "version = 2")
	h.WriteFile("/etc/containerd/conf.d/99-nvidia.toml", gpuDropIn)
	h.WriteFile(mainConfig, "imports = ['/etc/containerd/conf.d/*.toml']\n"+h.ReadFile(mainConfig))
	h.Run("systemctl", "restart", "containerd")
	wantContains(t, h.Run("/opt/bin/containerd", "config", "dump"), "runtimes.nvidia]", "SystemdCgroup = true")
	wantPodToStart(t, h)
}
