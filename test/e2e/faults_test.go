//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/doctor"
	"slipway/test/harness"
)

// faultNamed checks that a command failed, that it said each of the things, and that no timeout ended it.
func faultNamed(t *testing.T, fault string, result harness.Result, says ...string) {
	t.Helper()
	t.Logf("%s: named after %.1f s\n%s", fault, result.Elapsed.Seconds(), result.Stderr)
	if result.Status == 0 {
		t.Fatalf("%s: the command succeeded", fault)
	}
	for _, part := range says {
		if !strings.Contains(result.Stderr, part) {
			t.Errorf("%s: it did not say %q", fault, part)
		}
	}
	if result.Elapsed >= faultTimeout || strings.Contains(result.Stderr, "is not healthy after") {
		t.Fatalf("%s: only a timeout ended the wait", fault)
	}
}

// faultTimeout is every timeout of these tests' configs: far beyond what a loaded machine needs to name a cause.
const faultTimeout = 90 * time.Second

func faultTimeouts() string {
	return fmt.Sprintf("timeouts: {controlPlaneComponentHealthCheck: %[1]s, kubeletHealthCheck: %[1]s, etcdAPICall: %[1]s, tlsBootstrap: %[1]s, discovery: %[1]s}\n", faultTimeout)
}

// faultConfig is an init config as the mistakes that are in it. Each field is more lines for its document.
type faultConfig struct{ init, cluster, kubelet, patch string }

func (c faultConfig) run(h *harness.Host, ignore string, env ...string) harness.Result {
	h.Shell("rm -rf patches; mkdir patches")
	if c.patch != "" {
		h.WriteFile("/root/patches/kube-apiserver.yaml", c.patch)
	}
	h.WriteFile("/root/cluster.yaml", h.ClusterConfig()+c.cluster+
		"\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\npatches: {directory: /root/patches}\n"+faultTimeouts()+c.init+
		strings.Replace(harness.ComponentConfigs, "kind: KubeletConfiguration\n", "kind: KubeletConfiguration\n"+c.kubelet+"\n", 1))
	return h.Try(append(env, "slipway", "init", "--config", "cluster.yaml", "--ignore-preflight-errors="+ignore)...)
}

// One host meets one fault after another, and is never reset. The Config check would stop
// most of the later ones before anything is written, so it is ignored to let them through.
func TestFaultsOfInit(t *testing.T) {
	lab := harness.New(t)
	cp := lab.Host("cp1")

	cp.Shell(`cp /etc/containerd/config.toml containerd.toml
		sed -i '0,/^version.*/s//&\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]/' /etc/containerd/config.toml
		systemctl restart containerd
		echo nameserver 127.0.0.1 >loopback.conf
		mkdir -p /var/lib/etcd /etc/kubernetes/manifests
		mount -t tmpfs -o size=1m tmpfs /var/lib/etcd
		mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N "" -f hostkey; /usr/sbin/sshd -h /root/hostkey -p 10259 -o PidFile=/root/holder.pid`)
	cp.WriteFile("/etc/kubernetes/manifests/kube-scheduler.yaml.bak",
		"{apiVersion: v1, kind: Pod, metadata: {name: kube-scheduler, namespace: kube-system}, spec: {containers: [{name: x, image: x}]}}")
	faultNamed(t, "the host's faults", faultConfig{kubelet: "resolvConf: /root/loopback.conf"}.run(cp, "", "HTTPS_PROXY=http://127.0.0.1:3128"),
		"disabled_plugins", "[Port-10259]", "sshd", "kube-scheduler.yaml.bak", "[DiskSpace]", "NO_PROXY", "loopback.conf")
	cp.Shell(`cp containerd.toml /etc/containerd/config.toml; systemctl restart containerd
		umount /var/lib/etcd; kill $(cat holder.pid); rm /etc/kubernetes/manifests/*.bak`)

	cgroupfs := faultConfig{kubelet: "cgroupDriver: cgroupfs"}
	faultNamed(t, "cgroup driver mismatch", cgroupfs.run(cp, ""), "[CgroupDriver]", "cluster.yaml:")
	faultNamed(t, "missing image", faultConfig{cluster: "etcd: {local: {imageRepository: '127.0.0.1:5999'}}"}.run(cp, ""), "[ImagePull]", "127.0.0.1:5999/etcd")

	const mount = "apiServer: {extraVolumes: [{name: audit, hostPath: /root/audit.yaml, mountPath: /audit.yaml, pathType: File}]}"
	const controllers = "controllerManager: {extraArgs: [{name: controllers, value: '*,nonesuch'}]}"
	for _, fault := range []struct {
		name   string
		config faultConfig
		says   []string
	}{
		{"kubelet flag", faultConfig{init: "nodeRegistration: {kubeletExtraArgs: [{name: nope, value: '1'}]}"},
			[]string{"[KubeletStart]", "unknown flag: --nope", "kubeletExtraArgs[nope]"}},
		{"kubelet setting", faultConfig{kubelet: "systemCgroups: /system.slice"}, []string{"[KubeletStart]", "invalid configuration", "  systemCgroups\n"}},
		{"cgroup driver mismatch, ignored", cgroupfs, []string{"error: etcd cannot start", "slice:prefix:name"}},
		{"etcd flag", faultConfig{cluster: "etcd: {local: {extraArgs: [{name: heartbeat-interval, value: '5000'}]}}"},
			[]string{"etcd exits at start", "at least as 5 times", "cluster.yaml:6  etcd.local.extraArgs[heartbeat-interval]"}},
		{"rejected manifest", faultConfig{patch: "spec: {dnsPolicy: Sometimes}"}, []string{"[ManifestRejected]", "Sometimes", "kube-apiserver.yaml:1"}},
		{"image in a patch", faultConfig{patch: "spec: {containers: [{name: kube-apiserver, image: '127.0.0.1:5999/none:1'}]}"},
			[]string{"[ImageMissing]", "127.0.0.1:5999/none:1", "kube-apiserver.yaml:1"}},
		{"missing hostPath", faultConfig{cluster: mount}, []string{"[PodCreate]", "is not a file", "cluster.yaml:6  apiServer.extraVolumes[audit]"}},
		{"API server flag", faultConfig{cluster: "apiServer: {extraArgs: [{name: event-ttl, value: abc}]}"},
			[]string{"kube-apiserver exits at start", "invalid duration", "cluster.yaml:6  apiServer.extraArgs[event-ttl]"}},
		{"controller manager flag", faultConfig{cluster: controllers}, []string{"not in the list of known controllers", "cluster.yaml:6  controllerManager.extraArgs[controllers]"}},
		{"the same again", faultConfig{cluster: controllers}, []string{"not in the list of known controllers"}},
	} {
		faultNamed(t, fault.name, fault.config.run(cp, "Config,CgroupDriver"), fault.says...)
	}

	// The scheduler waits for a file that someone else supplies later.
	late := faultConfig{cluster: `scheduler:
  extraArgs: [{name: config, value: /late/scheduler.yaml}]
  extraVolumes: [{name: late, hostPath: /root/late, mountPath: /late, pathType: DirectoryOrCreate}]`}
	faultNamed(t, "late scheduler", late.run(cp, "Config"), "error: kube-scheduler exits at start", "no such file", "scheduler.extraArgs[config]")
	result := late.run(cp, "Config,ControlPlaneComponents")
	if result.Err() != nil || !strings.Contains(result.Stderr, "warning: kube-scheduler") {
		t.Fatalf("with the check ignored, want success and a warning: %s", result)
	}
	faultDoctor(t, cp, 2, "ComponentStart", "PodNetwork")

	cp.WriteFile("/root/late/scheduler.yaml", "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}}")
	cp.Run("systemctl", "restart", "kubelet")
	lab.PodNetwork(cp)
	faultDoctor(t, cp, 0)

	cp.Apply("{apiVersion: v1, kind: Pod, metadata: {name: greedy}, spec: {tolerations: [{operator: Exists}], containers: [{name: x, image: " +
		harness.BusyboxImage + ", resources: {requests: {cpu: '999'}}}]}}")
	faultDoctor(t, cp, 1, "Unschedulable")
	cp.WriteFile("/root/app.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: picky}, spec: {nodeSelector: {disk: gold}, containers: [{name: x, image: x}]}}")
	if result := cp.Try("slipway", "doctor", "--manifests", "app.yaml", "--report", "report.tgz"); result.Status != 1 || !strings.Contains(result.Stdout, "picky") {
		t.Errorf("want a warning about the manifest: %s", result)
	}
	cp.Shell(`test $(stat -c %a report.tgz) = 600
		tar xzf report.tgz
		grep -q etcd-servers slipway-report/manifests/kube-apiserver.yaml; test -s slipway-report/logs/kubelet.log; ls slipway-report/logs/etcd-*
		{ slipway token list -o jsonpath='{.token}{"\n"}' | cut -d. -f2; cat /etc/kubernetes/pki/*.key; awk '/client-key-data/ {print $2}' /etc/kubernetes/*.conf; } | grep '.\{16\}' >secrets
		if grep -rlFf secrets slipway-report; then exit 1; fi`)

	cp.Shell("sed -i 's/- kube-apiserver$/&\\n    - --nope=1/' /etc/kubernetes/manifests/kube-apiserver.yaml")
	faultDoctor(t, cp, 2, "ComponentStart", "APIUnreachable")
	cp.Shell("echo 'spec: [' >/etc/kubernetes/manifests/kube-apiserver.yaml")
	faultDoctor(t, cp, 2, "ManifestRejected", "APIUnreachable")
}

// faultDoctor waits until doctor exits with a status, and has the named findings among its own.
func faultDoctor(t *testing.T, h *harness.Host, status int, names ...string) {
	t.Helper()
	for deadline := time.Now().Add(40 * time.Second); ; time.Sleep(time.Second) {
		run := h.Try("slipway", "doctor", "-o", "json", "--ignore", "SystemVerification") // the machine may have cgroup v1
		var result doctor.Result
		if err := json.Unmarshal([]byte(run.Stdout), &result); err != nil {
			t.Fatalf("%v: %s", err, run)
		}
		var found []string
		for _, f := range result.Findings {
			found = append(found, f.Name)
		}
		if run.Status == status && !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(found, name) }) {
			t.Logf("doctor on %s took %.1f s and found %v", h.Name, run.Elapsed.Seconds(), found)
			return
		}
		if time.Now().After(deadline) {
			t.Errorf("doctor on %s: want status %d and %v, got %d and %+v", h.Name, status, names, run.Status, result.Findings)
			return
		}
	}
}
