//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
	"slipway/test/wine"
)

// windowsNode is a Wine machine made ready as docs/windows.md says, with stand-ins for the kubelet and containerd.
type windowsNode struct {
	*wine.Machine
	t *testing.T
}

// slipway runs a command that must end with a status, and print each of the texts and no Linux term.
func (w windowsNode) slipway(command string, status int, texts ...string) string {
	w.t.Helper()
	result := w.Try(append([]string{"slipway.exe"}, strings.Fields(command)...)...)
	w.t.Log(result)
	if result.Status != status {
		w.t.Errorf("want status %d", status)
	}
	output := result.Stdout + result.Stderr
	for _, text := range texts {
		if !strings.Contains(output, text) {
			w.t.Errorf("the output lacks %q", text)
		}
	}
	linux := regexp.MustCompile(`(?i)cgroup|/proc|swap|systemctl|journalctl|sudo|as root|unmount|[ '"]/(etc|var)/`)
	// Only a printed config, which the whole cluster shares, may hold such words.
	if term := linux.FindString(output); term != "" && !strings.HasPrefix(command, "config print") {
		w.t.Errorf("the output speaks of %q", term)
	}
	return result.Stdout
}

func (w windowsNode) write(name, content string) {
	w.t.Helper()
	if err := os.MkdirAll(filepath.Dir(w.Path(name)), 0o755); err != nil {
		w.t.Fatal(err)
	}
	if err := os.WriteFile(w.Path(name), []byte(content), 0o644); err != nil {
		w.t.Fatal(err)
	}
}

func (w windowsNode) read(name string) string {
	w.t.Helper()
	content, err := os.ReadFile(w.Path(name))
	if err != nil {
		w.t.Fatal(err)
	}
	return string(content)
}

func (w windowsNode) wantNoFiles(dirs ...string) {
	w.t.Helper()
	for _, dir := range dirs {
		_ = filepath.WalkDir(w.Path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				w.t.Errorf("%s is there", path)
			}
			return nil
		})
	}
}

// wantPrivate reads the Unix mode into which Wine turns an ACL. That holds for a folder only when it is new:
// to an ACL that is set later Wine adds the parent's, even when told not to.
func (w windowsNode) wantPrivate(name string) {
	w.t.Helper()
	if info, err := os.Stat(w.Path(name)); err != nil || info.Mode()&0o007 != 0 {
		w.t.Errorf("%s is not kept from other users: %v", name, err)
	}
}

func TestWindowsWorker(t *testing.T) {
	slipway, standIn := wine.Build(t, "slipway/cmd/slipway"), wine.Build(t, "slipway/test/wine/standin")
	lab := harness.New(t)
	cp := lab.Host("cp1")
	cp.WriteFile(clusterFile, cp.ClusterConfig()+harness.ComponentConfigs)
	initializing := cp.Start("slipway", "init", "--config", clusterFile)
	w := windowsNode{wine.InLab(t, lab), t}
	w.Install(slipway, "slipway.exe")
	initializing.Succeed()
	join := strings.TrimPrefix(strings.TrimSpace(cp.Run("slipway", "token", "create", "--print-join-command")), "slipway ")
	if !regexp.MustCompile(`^[\w .:-]+$`).MatchString(join) {
		t.Errorf("PowerShell would not take this as it is: %q", join)
	}
	sharedConfig := func() string { return cp.Kubectl("get", "-n", "kube-system", "cm", "kubelet-config", "-o", "yaml") }
	sharedBefore := sharedConfig()

	w.slipway("version", 0, "windows/amd64")
	w.slipway("config print join-defaults", 0, "npipe:////./pipe/containerd-containerd", "C:/etc/kubernetes/pki/ca.crt")
	w.slipway("init", 1, "control planes need Linux")
	w.slipway(join+" --control-plane", 1, "control planes need Linux")
	w.slipway(join, 1, "Windows Server 2019", "Install-WindowsFeature Containers", "npipe:////./pipe/containerd-containerd", "kubelet.exe", "no kubelet service")
	w.wantNoFiles("etc", "var/lib/kubelet")
	w.wantPrivate("var/lib/slipway")

	w.prepare(standIn, cp.Version)
	w.joinWithBrokenKubelet(join)

	w.slipway(join, 0, "joined the cluster as win-worker")
	if t.Failed() {
		t.FailNow()
	}
	if got := cp.Kubectl("get", "csr", "-o", "jsonpath={.items[*].spec.username}"); !strings.Contains(got, "system:bootstrap:") {
		t.Errorf("no certificate was requested with a bootstrap token: %q", got)
	}
	if got := cp.Kubectl("get", "node", "win-worker", "-o", "jsonpath={.status.nodeInfo.operatingSystem}"); got != "windows" {
		t.Errorf("the Node runs %q", got)
	}
	if got := cp.Kubectl("get", "-n", "kube-system", "ds/kube-proxy", "deploy/coredns", "-o", `jsonpath={..nodeSelector.kubernetes\.io/os}`); got != "linux linux" {
		t.Errorf("kube-proxy and CoreDNS select %q", got)
	}
	w.wantNoFiles("etc/kubernetes/bootstrap-kubelet.conf")
	w.wantPrivate("var/lib/slipway/node.json")
	w.slipway(join, 0, "Nothing was changed")

	w.operate(cp)
	if got := sharedConfig(); got != sharedBefore {
		t.Errorf("the shared kubelet config changed:\n%s", got)
	}
	w.upgrade(cp, sharedBefore)
	w.reset()
}

func (w windowsNode) prepare(standIn, version string) {
	w.Install(standIn, "kubelet.exe")
	w.Install(standIn, "containerd.exe")
	w.write("k/kubelet.version", "v"+version)
	w.write("pods/one", "")
	w.Run("winecfg", "-v", "win10")
	for _, service := range []string{"kubelet", "containerd", "vmcompute", "hns"} {
		w.Run("sc", "create", service, "binpath=", `C:\k\`+service+".exe", "start=", "auto")
	}
	w.Run("sc", "start", "containerd")
}

// joinWithBrokenKubelet fails under both kinds of service, and leaves a half-made node for a plain join to finish.
func (w windowsNode) joinWithBrokenKubelet(join string) {
	words := strings.Fields(join)
	discovery, _ := json.Marshal(map[string]any{"apiServerEndpoint": words[1], "token": words[3], "caCertHashes": words[5:]})
	w.write("join.yaml", strings.ReplaceAll(`apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
caCertPath: /etc/kubernetes/pki/ca.crt
timeouts: {kubeletHealthCheck: 30s, tlsBootstrap: 30s}
discovery: {bootstrapToken: `+string(discovery)+`}
nodeRegistration:
  kubeletExtraArgs: [{name: max-pods, value: "9"}]
`, "\n", "\r\n"))
	w.slipway(`config validate --config C:\join.yaml`, 0)

	const standInSays = "flag provided but not defined: -max-pods"
	w.slipway(`join --config C:\join.yaml`, 1, "the kubelet exits at start", "status 1", standInSays, "Get-Content")
	for _, name := range []string{"etc/kubernetes/bootstrap-kubelet.conf", "etc/kubernetes/manifests", "var/lib/kubelet/pki"} {
		w.wantPrivate(name)
	}
	w.Run("sc", "delete", "kubelet")
	w.Run("sc", "create", "kubelet", "binpath=", `C:\k\kubelet.exe --like-nssm`, "start=", "auto")
	w.slipway(`join --config C:\join.yaml`, 1, "the kubelet exits at start (twice", standInSays)
}

func (w windowsNode) operate(cp *harness.Host) {
	w.slipway("doctor --report report.tar.gz", 1, "win-worker", "desktop edition")
	w.wantPrivate("report.tar.gz")
	w.slipway("token list", 1, "--kubeconfig")
	w.write("admin.conf", cp.ReadFile("/etc/kubernetes/admin.conf"))
	token := strings.TrimSpace(w.slipway(`token create --kubeconfig C:\admin.conf`, 0))
	if listed := cp.Run("kubeadm", "token", "list"); token == "" || !strings.Contains(listed, token) {
		w.t.Errorf("kubeadm does not list the new token %q", token)
	}
	w.slipway(`token delete --kubeconfig C:\admin.conf `+token, 0)
}

// upgrade takes up a change to the cluster's kubelet config, and the strict stand-in must start on the result.
func (w windowsNode) upgrade(cp *harness.Host, sharedConfig string) {
	cp.Apply(strings.Replace(sharedConfig, "    kind: KubeletConfiguration\n", "    kind: KubeletConfiguration\n    maxPods: 77\n", 1))
	w.slipway("upgrade node", 0, "SUCCESS", "win-worker")
	wantContains(w.t, w.read("var/lib/kubelet/config.yaml"), "maxPods: 77", "cgroupsPerQOS: false", "C:/etc/kubernetes/pki/ca.crt")
	w.Run("net", "stop", "kubelet")
	w.Run("sc", "start", "kubelet")
	harness.Eventually(w.t, 20*time.Second, func() error {
		return w.Try("slipway.exe", "doctor", "--ignore", "SystemVerification,Lease,EndOfLife").Err()
	})
}

func (w windowsNode) reset() {
	w.write("etc/other-program.conf", "precious")
	w.slipway(`reset --force --cert-dir c:\ETC`, 1, "will not empty")
	w.read("pods/one") // the refusal came before any change
	w.write("var/lib/kubelet/pods/uid/volumes/file", "")
	w.slipway("reset --force", 0, "The host is reset")
	w.wantNoFiles("etc/kubernetes", "var/lib/kubelet", "var/lib/slipway/node.json", "pods")
	w.read("etc/other-program.conf")
	if state := w.Run("sc", "query", "kubelet"); !strings.Contains(state, "STOPPED") {
		w.t.Errorf("the kubelet was not stopped:\n%s", state)
	}
}
